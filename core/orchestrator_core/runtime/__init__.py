"""What turns handlers into a running service."""
