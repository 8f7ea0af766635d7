"""The branches of isolated tasks: who is at work on one, reading it, and going on with it."""
