"""Conversion between HTTP bodies and the objects of the services."""
