import os
from pathlib import Path

import click

from ebbtide.cli import _options
from ebbtide.cli._output import say_result
from ebbtide.client import _state, _transport
from ebbtide.model.errors import EbbtideError


@click.command()
@_options.state
@_options.json
def token(state: Path | None, as_json: bool) -> None:
    """Print the administrator's token.

    It is EBBTIDE_TOKEN if that is set, and otherwise the one in the state directory.
    """
    secret = os.environ.get("EBBTIDE_TOKEN", "").strip()
    if not secret:
        directory = _state.find(state)
        secret = _transport.read_text(directory / _transport.TOKEN_FILE) or ""
        if not secret:
            raise EbbtideError(
                f"the state directory {directory} has no token; "
                "'ebbtide up' makes one, unless it is given EBBTIDE_TOKEN"
            )
    say_result({"token": secret}, secret, as_json)
