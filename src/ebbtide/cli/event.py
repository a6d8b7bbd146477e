import click

from ebbtide.cli import _options
from ebbtide.cli._output import say_result
from ebbtide.client import Client
from ebbtide.support.text import number


# Unknown options are ignored so that a negative number is not taken for an option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("value", type=float)
@click.option("--add", is_flag=True, help="Add VALUE, which may be negative, to the reading.")
@_options.json
@_options.client
def event(client: Client, name: str, value: float, add: bool, as_json: bool) -> None:
    """Set the reading of the event rules that have this name."""
    reading = client.event(name, add=value) if add else client.event(name, value)
    say_result({"name": name, "value": reading}, f"{name} reads {number(reading)}", as_json)
