"""The routes under /v1 that belong to no kind."""
