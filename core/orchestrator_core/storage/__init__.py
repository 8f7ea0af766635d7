"""Databases, on SQLite or PostgreSQL."""
