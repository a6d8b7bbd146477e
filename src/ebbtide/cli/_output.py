"""Printing: results on standard output, and notes and warnings on standard error."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from ebbtide.client import Client
from ebbtide.client._log import Log

# rich is slow to import, so the functions that need it import it themselves.
if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from ebbtide.config import Problem

_COLOURS = {"starting": "cyan", "ready": "green", "draining": "yellow", "failed": "red"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes control characters, so that other people's text cannot control the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str = "") -> None:
    click.echo(printable(text))


def say_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def say_result(data: object, text: str, as_json: bool) -> None:
    """Prints the data as JSON with --json, and otherwise the text."""
    if as_json:
        say_json(data)
    else:
        say(text)


def say_list(heading: str, items: Iterable[str]) -> None:
    if items := list(items):
        say(heading)
        for item in items:
            say("  " + item.replace("\n", "\n    "))


def new_console() -> "Console":
    from rich.console import Console

    console = Console()
    if not console.is_terminal:
        console.width = 1000  # Do not wrap lines in a pipe.
    return console


def new_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], *, wraps: bool = True
) -> "Table":
    """A last cell that is too long wraps, or else is cut short."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading != headings[-1])
    for row in rows:
        # Wrap cells in Text, or rich would read brackets in a name as markup.
        cells = [Text(printable(cell), _COLOURS.get(cell, "")) for cell in row]
        if not wraps:
            cells[-1].no_wrap, cells[-1].overflow = True, "ellipsis"
        table.add_row(*cells)
    return table


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    console = new_console()
    with console.capture() as table:
        console.print(new_table(headings, rows))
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


def say_output(client: Client, id: int, *, as_json: bool = False) -> None:
    """Prints the job's exact bytes, or on a terminal its text with control codes escaped."""
    if as_json or sys.stdout.isatty():
        data, cut = client._output(id)
        if as_json:
            say_json({"text": data.decode(errors="replace")})
        else:
            text = data.decode(errors="backslashreplace").replace("\r\n", "\n")
            click.echo(printable(text), nl=False)
    else:
        for data in (log := Log(client._send, id)):
            click.echo(data, nl=False)
        cut = log.cut
    if cut:
        note(cut)
