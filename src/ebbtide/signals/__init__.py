"""The rules: each public module reads numbers from one kind of source."""
