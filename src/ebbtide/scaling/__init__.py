"""How many workers, and which to drain. Pure: the time is an argument, and there is no I/O."""
