"""Policies from the `data` of Knative's scheduler and descheduler ConfigMaps."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ebbtide.model.settings import SettingError
from ebbtide.placement.policy import DeschedulerPolicy, SchedulerPolicy, respelt
from ebbtide.support.text import quoted, suggest

P = TypeVar("P", SchedulerPolicy, DeschedulerPolicy)

_FIELDS = {"predicates": ("Name", "Args"), "priorities": ("Name", "Weight", "Args")}


def scheduler_from_config_map(data: Mapping[str, str]) -> SchedulerPolicy:
    """Raises `SettingError`. Its path is the key of `data`, and its message follows that key."""
    return _policy(SchedulerPolicy, data)


def descheduler_from_config_map(data: Mapping[str, str]) -> DeschedulerPolicy:
    """Raises as `scheduler_from_config_map` does."""
    return _policy(DeschedulerPolicy, data)


def _policy(model: type[P], data: Mapping[str, str]) -> P:
    lists = {key: _entries(key, data.get(key)) for key in _FIELDS}
    try:
        return model.model_validate({key: list(found.values()) for key, found in lists.items()})
    except ValidationError as error:
        first = min(error.errors(), key=lambda details: details["type"] == "missing")
        raise _explained(first, list(lists[str(first["loc"][0])])) from None


def _entries(key: str, text: object) -> dict[int, dict[str, Any]]:
    """Parses a JSON array of plugins, and keys each entry by its position, from 1."""
    if not isinstance(text, str):
        raise SettingError("must be a JSON array as text; write '[]' for none", key)
    try:
        items = json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno} of its text"
        raise SettingError(f"is not JSON: {error.msg.lower()} ({where})", key) from None
    except (ValueError, RecursionError):
        items = None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise SettingError('must be a JSON array of objects, such as [{"Name": "..."}]', key)
    entries = {}
    for number, item in enumerate(items, 1):
        entries[number] = {respelt(k, ("name", "weight", "args")): v for k, v in item.items()}
    if key == "predicates":
        for entry in entries.values():
            entry.pop("weight", None)  # Go ignores this, so a working ConfigMap may have it.
        return entries
    # As in Knative, the later of two entries replaces the earlier.
    latest = {str(entry.get("name")): number for number, entry in entries.items()}
    return {number: _priority(entries[number]) for number in sorted(latest.values())}


def _priority(entry: dict[str, Any]) -> dict[str, Any]:
    args = entry.get("args")
    with suppress(TypeError, ValueError, RecursionError):  # The policy's own check says why.
        args = json.loads(entry.get("args", ""))
    if isinstance(args, dict):
        # To Go, a MaxSkew of 0 is one that was left out.
        args = {k: v for k, v in args.items() if (respelt(k, ["MaxSkew"]), v) != ("MaxSkew", 0)}
    return {"weight": 0, **entry, "args": args}


def _explained(details: ErrorDetails, numbers: list[int]) -> SettingError:
    cause = details.get("ctx", {}).get("error")
    key, *path = details["loc"] + (cause.path if isinstance(cause, SettingError) else ())
    message = str(cause or details["msg"].replace("Input should be", "must be"))
    if not path:
        return SettingError(message, key)
    subject = quoted(respelt(str(path[-1]), _FIELDS["priorities"])) if path[1:] else "it"
    if details["type"] == "extra_forbidden":
        message = f"is unknown; {suggest(str(path[-1]), _FIELDS[str(key)])}"
    elif details["type"] == "missing":
        message = "is missing; add it"
    number = numbers[int(path[0])]
    return SettingError(f"has a mistake in entry {number}: {subject} {message}", key)
