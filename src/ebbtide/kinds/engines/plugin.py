"""What the engines' plugins and routes have in common."""

from importlib.resources import files
from typing import Any, TypeVar

from ebbtide.api.callers import Member
from ebbtide.api.plugin import KindPlugin, PluginContext
from ebbtide.api.routes import Call
from ebbtide.model.kind import Kind

K = TypeVar("K", bound=Kind)


class EnginePlugin(KindPlugin[K]):
    page_module = files(__package__) / "page.js"
    charted = ("waiting", "ready", "running")


def token_key(call: Call[Any]) -> str | None:
    """Returns the key of the caller's token, if it is a team's token that Ebbtide can revoke."""
    login = call.caller.login if isinstance(call.caller, Member) else None
    return login.key if login and not login.cluster_token else None


def pool_of_caller(context: PluginContext[K], call: Call[Any]) -> K:
    """Returns the pool of the worker that calls, and raises if that worker has ended."""
    context.worker(call.worker)
    return context.pool(call.worker.group.pool)
