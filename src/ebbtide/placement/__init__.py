"""Pure: which vreplica goes where."""
