"""Starts and configures the server processes."""
