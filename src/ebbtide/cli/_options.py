"""Arguments that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ebbtide.client import Client
from ebbtide.model.text import quoted, suggest

DEFAULT_FILE = "ebbtide.yaml"

file = click.argument("file", type=click.Path(path_type=Path, readable=False), default=DEFAULT_FILE)
json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _known_backend(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name is not None:
        from ebbtide.config.plugins import BACKENDS

        if name not in (names := BACKENDS.names()):
            raise click.BadParameter(f"unknown backend {quoted(name)}; {suggest(name, names)}")
    return name


backend = click.option(
    "--backend",
    metavar="NAME",
    callback=_known_backend,
    help="Replaces the backend at the top of the file.",
)


def client(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the command a `Client`. The token is no option, since `ps` would show it."""

    @click.option("--url", metavar="URL", help="The controller. Also EBBTIDE_URL.")
    @click.option("--state", metavar="DIR", help="Or its state directory. Also EBBTIDE_STATE.")
    @functools.wraps(command)
    def connected(url: str | None, state: str | None, **arguments: Any) -> None:
        command(Client(url, state=state), **arguments)

    return connected


class ListingByDefault(click.Group):
    """Without one of its commands, it runs `list`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or args[0] not in (*self.commands, "-h", "--help"):
            args = ["list", *args]
        return super().parse_args(ctx, args)
