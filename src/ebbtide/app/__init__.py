"""Assembling a running system from a file."""

from ebbtide.app.lifecycle import running, serve
from ebbtide.app.options import Options
from ebbtide.app.system import System

__all__ = ["Options", "System", "running", "serve"]
