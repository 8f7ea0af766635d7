"""The scheduler's side of its workers."""
