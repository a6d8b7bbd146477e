"""A Kubernetes client: configuration, requests, and one shared cache of watched objects."""
