"""The rules: each public module or package reads numbers from one kind of source."""
