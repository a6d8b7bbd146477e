"""Everything that must outlive the controller."""
