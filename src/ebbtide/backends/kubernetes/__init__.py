"""The `kubernetes` backend: workers are pods."""
