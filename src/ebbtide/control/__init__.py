"""The loop: read, decide, act. It knows signals, kinds and backends only by their protocols."""
