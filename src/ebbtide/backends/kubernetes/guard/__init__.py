"""The guard: admission webhooks that turn anybody's removal of a pool's pod into a drain."""
