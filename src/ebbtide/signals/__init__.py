"""One file for each source of numbers."""
