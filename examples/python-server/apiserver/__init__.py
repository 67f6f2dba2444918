"""A Kubernetes API server that only speaks HTTP: all that concerns storage is stowage's."""
