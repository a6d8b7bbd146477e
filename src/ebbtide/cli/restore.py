from pathlib import Path

import click

from ebbtide.cli import _options, _store
from ebbtide.cli._output import say_result
from ebbtide.client import _state


@click.command()
@click.argument("source", metavar="BACKUP", type=click.Path(path_type=Path))
@_options.file
@_options.state
@_options.json
def restore(source: Path, file: Path, state: Path | None, as_json: bool) -> None:
    """Fill an empty store from a backup.

    The controller must be stopped. FILE (by default ebbtide.yaml) says which store it has. To move
    from SQLite to PostgreSQL, add 'store' to the file and restore .ebbtide/state.db.
    """
    from ebbtide.config import store_in
    from ebbtide.store import backup, location
    from ebbtide.store.directory import StateDirectory
    from ebbtide.store.engines import shown

    url, directory = store_in(file), StateDirectory(_state.find(state, file))
    # `.ebbtide/state.db` means the file in the directory that `.ebbtide` points to.
    if not source.exists() and (moved := _state.find(source.parent) / source.name).exists():
        source = moved
    # If the folder has no state yet, restore to the directory that `up` would choose.
    if source.is_file() and (_state.is_pointer(directory.path) or not directory.path.exists()):
        with location.occupied(state, file.absolute().parent, may_move=False) as made:
            directory = made
    rows = backup.restore(source, directory, url)
    store = shown(url or directory.database)
    say_result(
        {"store": store, "backup": str(source), "rows": rows},
        f"Restored {source} to {store}: {_store.summary(rows)}.",
        as_json,
    )
