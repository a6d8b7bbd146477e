import sys
from pathlib import Path

import click

from ebbtide.cli import _options
from ebbtide.cli._output import note_warnings, problems_as_json, say, say_json
from ebbtide.support.text import listing, plural


@click.command()
@_options.file
@_options.backend
@_options.json
def validate(file: Path, backend: str | None, as_json: bool) -> None:
    """Check a file. Contacts nothing."""
    from ebbtide import config

    try:
        loaded = config.load(file, backend=backend, to_run=False)
    except config.ConfigError as error:
        if not as_json:
            raise
        say_json(
            {
                "valid": False,
                "pools": [],
                "errors": problems_as_json(error.problems),
                "warnings": [],
            }
        )
        sys.exit(2)
    pools = list(loaded.pools)
    note_warnings(loaded.warnings)
    if as_json:
        warnings = problems_as_json(loaded.warnings)
        say_json({"valid": True, "pools": pools, "errors": [], "warnings": warnings})
    else:
        say(f"{file} is valid, with {plural(len(pools), 'pool')}: {listing(pools) or 'none'}")
