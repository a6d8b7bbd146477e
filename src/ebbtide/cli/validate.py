import sys
from pathlib import Path

import click

from ebbtide.cli import _options
from ebbtide.cli._output import say, say_json
from ebbtide.model.text import listing, plural


@click.command()
@_options.file
@_options.json
def validate(file: Path, as_json: bool) -> None:
    """Check a file. Contacts nothing."""
    from ebbtide import config

    try:
        pools = list(config.load(file).pools)
    except config.ConfigError as error:
        if not as_json:
            raise
        errors = [
            {
                "file": str(each.path),
                "line": each.line,
                "column": each.column,
                "message": each.message,
            }
            for each in error.problems
        ]
        say_json({"valid": False, "pools": [], "errors": errors})
        sys.exit(2)
    if as_json:
        say_json({"valid": True, "pools": pools, "errors": []})
    else:
        say(f"{file} is valid, with {plural(len(pools), 'pool')}: {listing(pools) or 'none'}")
