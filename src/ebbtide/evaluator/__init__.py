"""The worker that runs jobs. It needs only the standard library, so it starts at once."""
