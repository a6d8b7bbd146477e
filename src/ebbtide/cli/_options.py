"""Arguments that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ebbtide.client import Client

DEFAULT_FILE = "ebbtide.yaml"

file = click.argument("file", type=click.Path(path_type=Path, readable=False), default=DEFAULT_FILE)
json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def client(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the command a `Client`. The token is no option, since `ps` would show it."""

    @click.option("--url", metavar="URL", help="The controller. Also EBBTIDE_URL.")
    @click.option("--state", metavar="DIR", help="Or its state directory. Also EBBTIDE_STATE.")
    @functools.wraps(command)
    def connected(url: str | None, state: str | None, **arguments: Any) -> None:
        command(Client(url, state=state), **arguments)

    return connected
