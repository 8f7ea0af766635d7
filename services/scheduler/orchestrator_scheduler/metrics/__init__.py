"""Process metrics: how the work went, and how much of it needed a person."""
