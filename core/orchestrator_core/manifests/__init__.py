"""Reading and checking manifests: one module per kind, and the machinery that they share."""
