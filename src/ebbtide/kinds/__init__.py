"""One package for each kind of pool."""
