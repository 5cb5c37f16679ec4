"""Executors, micro-batching and cancellation for requests."""
