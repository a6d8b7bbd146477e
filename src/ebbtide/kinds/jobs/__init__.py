"""The `jobs` kind: a durable queue of commands, whose jobs are the demand and the holds."""
