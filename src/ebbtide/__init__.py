"""An event-driven autoscaler that never stops a worker that still holds work."""

from ebbtide.client import Client
from ebbtide.model.errors import EbbtideError

__all__ = ["Client", "EbbtideError"]
