"""The options of a command that changes only what it is given."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from ebbtide.model.errors import BadInput

_Command = TypeVar("_Command", bound=Callable[..., Any])
_PLURALS = {"application": "applications", "rule": "rules"}


def clear(*options: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--clear",
        type=click.Choice(options),
        multiple=True,
        help="Put this option back to its default.",
    )


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The API's keys for the options that were given, with None for those to clear."""
    keys = {k: value for k, value in options.items() if k != "clear" and value not in (None, ())}
    for option in dict.fromkeys(options["clear"]):
        if (key := _PLURALS.get(option, option.replace("-", "_"))) in keys:
            raise BadInput(f"give either --{option} or --clear {option}")
        keys[key] = None
    return keys
