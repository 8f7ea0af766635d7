"""The worker: it runs every process that a manifest names, and owns all work on files."""
