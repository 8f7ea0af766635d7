"""What sessiond needs of the scheduler. Sessions themselves are kept there."""
