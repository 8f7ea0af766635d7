"""`check`: what would go wrong, or surprise, if the stored resources were run."""
