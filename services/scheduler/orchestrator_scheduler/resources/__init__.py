"""Applying, reading and deleting resources."""
