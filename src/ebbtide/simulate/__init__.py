"""Replaying a trace through the real decision code, on virtual time."""
