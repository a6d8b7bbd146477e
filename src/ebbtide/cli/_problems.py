"""A file's problems, for people and as JSON."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from ebbtide.cli._output import printable

if TYPE_CHECKING:
    from ebbtide.config import Problem


def say_warnings(warnings: "Iterable[Problem]") -> None:
    for warning in warnings:
        click.echo(printable(str(warning)), err=True)


def as_data(problems: "Iterable[Problem]") -> list[dict[str, object]]:
    return [
        {"file": str(each.path), "line": each.line, "column": each.column, "message": each.message}
        for each in problems
    ]
