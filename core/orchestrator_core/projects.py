"""The two projects that always exist."""

DEFAULT_PROJECT = "default"
SYSTEM_PROJECT = "_system"  # Holds the policy for all projects, and runs no tasks.
