"""The `yarn` backend: workers are containers of one YARN application."""
