"""Models of other autoscalers, written from their documentation and source."""
