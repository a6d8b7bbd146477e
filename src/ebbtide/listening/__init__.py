"""Accepting connections, within the limit on open files."""
