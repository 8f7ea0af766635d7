"""The scheduler: it owns resources and tasks, and decides what runs next."""
