"""What the server and the kinds share: callers, routes, metrics and a kind's plugin."""
