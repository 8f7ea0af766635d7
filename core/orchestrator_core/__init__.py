"""What the services share: manifests, expressions, templates, storage and their runtime."""
