"""Printing: results on standard output, and notes and warnings on standard error."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from ebbtide.config import Problem

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Someone else's text must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str = "") -> None:
    click.echo(printable(text))


def say_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def say_list(heading: str, items: Iterable[str]) -> None:
    if items := list(items):
        say(heading)
        for item in items:
            say("  " + item.replace("\n", "\n    "))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from ebbtide.cli import _tables  # rich is slow to import.

    console = _tables.console()
    with console.capture() as table:
        console.print(_tables.table(headings, rows))
    # One long cell would pad every row, and each would then wrap in a pager or a log.
    click.echo(re.sub(r"(?m) +$", "", table.get()), nl=False, color=console.is_terminal)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def note_warnings(warnings: "Iterable[Problem]") -> None:
    for warning in warnings:
        note(str(warning))


def problems_as_json(problems: "Iterable[Problem]") -> list[dict[str, object]]:
    return [
        {"file": str(each.path), "line": each.line, "column": each.column, "message": each.message}
        for each in problems
    ]
