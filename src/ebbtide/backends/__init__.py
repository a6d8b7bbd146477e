"""One package for each place where workers can run."""
