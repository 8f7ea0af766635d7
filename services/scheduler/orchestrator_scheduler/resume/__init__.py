"""Safe resume: where a task can go on from, what that would repeat, and doing it once."""
