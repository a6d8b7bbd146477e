"""Logging each change that comes through the API, with who made it."""

import logging
from typing import Any

from aiohttp import web

from ebbtide.api.callers import Administrator, Caller, Member, Permission
from ebbtide.api.routes import Call, JsonRoute

log = logging.getLogger("ebbtide.audit")

_NO_CHANGE = (Permission.READ, Permission.WORK, Permission.PROXY)


def is_change(route: JsonRoute) -> bool:
    return route.method != "GET" and route.needs not in _NO_CHANGE


def record(request: web.Request, call: Call[Any]) -> None:
    """Quotes only the numbers and flags of the input, since its text may hold secrets."""
    fields = type(call.input).model_fields
    given = (
        (key, value) for key, value in call.input if key in fields and value != fields[key].default
    )
    facts = [f"{key}={value}".lower() for key, value in given if isinstance(value, int | float)]
    detail = ", ".join([*call.notes, *facts])
    team = f" for team {call.scope.team}" if call.scope.team else ""
    # The raw path is percent-encoded, so a name in it cannot forge a line of the log.
    change = f"{request.method} {request.rel_url.raw_path}{f' ({detail})' if detail else ''}"
    log.info("%s%s: %s", _name(call.caller), team, change)


def _name(caller: Caller) -> str:
    if isinstance(caller, Member):
        return f"{caller.name} on the page" if caller.through else caller.name
    return "the administrator" + ("" if isinstance(caller, Administrator) else " on the page")
