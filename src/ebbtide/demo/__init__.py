"""A burst of tasks, worked off by real processes. The queue is a directory."""
