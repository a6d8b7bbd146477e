"""What `backup` and `restore` share."""

from collections.abc import Mapping
from pathlib import Path

import click

from ebbtide import _transport
from ebbtide.model.text import plural


def _found(context: click.Context, option: click.Parameter, given: Path | None) -> Path:
    return given or _transport.usual_state()


state = click.option(
    "--state",
    metavar="DIR",
    type=click.Path(path_type=Path),
    envvar="EBBTIDE_STATE",
    callback=_found,
    help="The controller's state directory. Also EBBTIDE_STATE.",
)


def summary(rows: Mapping[str, int]) -> str:
    pools, jobs = plural(rows.get("pools", 0), "pool"), plural(rows.get("jobs", 0), "job")
    return f"{pools} and {jobs}, in {plural(sum(rows.values()), 'row')}"
