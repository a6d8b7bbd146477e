"""Tables, as every command draws them."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ebbtide.cli._output import printable

_COLOURS = {"starting": "cyan", "ready": "green", "draining": "yellow", "failed": "red"}


def console() -> Console:
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # A pipe has no edge at which to wrap.
    return console


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading != headings[-1])
    for row in rows:
        # As Text, or rich would read brackets in a name as markup.
        table.add_row(*(Text(printable(cell), _COLOURS.get(cell, "")) for cell in row))
    return table
