"""`orchestrator`: parse, call, print. Whatever is slow to import is imported where it is used."""
