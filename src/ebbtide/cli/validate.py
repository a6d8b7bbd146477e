import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ebbtide.cli import _options
from ebbtide.cli._output import note, note_warnings, problems_as_json, say, say_json
from ebbtide.support.text import listing, plural

if TYPE_CHECKING:
    from ebbtide.model.kind import PoolSpec


@click.command()
@_options.file
@_options.backend
@_options.json
def validate(file: Path, backend: str | None, as_json: bool) -> None:
    """Check a file, without contacting anything.

    The command also points out the pools whose work the file does not protect.
    """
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
                "notes": [],
            }
        )
        sys.exit(2)
    pools, notes = list(loaded.pools), list(_unprotected(loaded.pools.values()))
    note_warnings(loaded.warnings)
    if as_json:
        warnings = problems_as_json(loaded.warnings)
        say_json(
            {"valid": True, "pools": pools, "errors": [], "warnings": warnings, "notes": notes}
        )
    else:
        say(f"{file} is valid, with {plural(len(pools), 'pool')}: {listing(pools) or 'none'}")
        for text in notes:
            note(f"note: {text}")


def _unprotected(specs: "Collection[PoolSpec]") -> Iterator[str]:
    """Notes on work that may be unprotected. Only a running controller knows for certain."""
    from ebbtide.model.abilities import InCluster
    from ebbtide.model.kind import NO_HOLD_SOURCE

    if names := [s.name for s in specs if not (s.has_hold_source or s.template.runs_hold_command)]:
        yield f"{listing(names, 5)} {'has' if len(names) == 1 else 'have'} {NO_HOLD_SOURCE}"
    if names := [spec.name for spec in specs if isinstance(spec.backend_settings, InCluster)]:
        yield (
            f"the pods of {listing(names, 5)} are unguarded against a rollout or 'kubectl delete', "
            "unless the controller runs from the chart or with --guard-listen"
        )
