"""Values, lifecycles, and the protocols that signals, kinds and backends implement."""
