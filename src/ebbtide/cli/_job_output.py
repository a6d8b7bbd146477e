"""Printing a job's output."""

import sys

import click

from ebbtide.cli._output import note, printable, say_json
from ebbtide.client import Client


def say_output(client: Client, id: int, *, as_json: bool = False) -> None:
    """Prints the job's exact bytes, or on a terminal its text with control codes escaped."""
    data, cut = client._output(id)
    if as_json:
        say_json({"text": data.decode(errors="replace")})
    elif sys.stdout.isatty():
        text = data.decode(errors="backslashreplace").replace("\r\n", "\n")
        click.echo(printable(text), nl=False)
    else:
        click.echo(data, nl=False)
    if cut:
        note(cut)
