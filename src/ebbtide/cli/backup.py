from pathlib import Path

import click

from ebbtide.cli import _options, _store
from ebbtide.cli._output import say_result
from ebbtide.client import _state


@click.command()
@click.argument("target", metavar="BACKUP", type=click.Path(path_type=Path, readable=False))
@_options.file
@_options.state
@_options.json
def backup(target: Path, file: Path, state: Path | None, as_json: bool) -> None:
    """Copy the store to a new file.

    The controller may be running. FILE (by default ebbtide.yaml) says which store it has.
    """
    from ebbtide.config import store_in
    from ebbtide.store.backup import back_up
    from ebbtide.store.directory import StateDirectory
    from ebbtide.store.engines import shown

    if str(target) == "-":
        raise click.UsageError("a backup cannot go to standard output; name a file")
    store = store_in(file) or StateDirectory(_state.find(state, file)).database
    rows = back_up(store, target)
    say_result(
        {"store": shown(store), "backup": str(target), "rows": rows},
        f"Backed up {shown(store)} to {target}: {_store.summary(rows)}.",
        as_json,
    )
