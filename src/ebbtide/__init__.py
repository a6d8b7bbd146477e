"""An event-driven autoscaler that never stops a worker that still holds work."""

from ebbtide.client import Client
from ebbtide.model.errors import BadInput, EbbtideError, NotFound, NotReady

__all__ = ["BadInput", "Client", "EbbtideError", "NotFound", "NotReady"]
