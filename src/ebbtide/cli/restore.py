from pathlib import Path

import click

from ebbtide.cli import _options, _store
from ebbtide.cli._output import say, say_json


@click.command()
@click.argument("source", metavar="BACKUP", type=click.Path(path_type=Path))
@_options.file
@_store.state
@_options.json
def restore(source: Path, file: Path, state: Path, as_json: bool) -> None:
    """Fill an empty store from a backup.

    The controller must be stopped. FILE (by default ebbtide.yaml) says which store it has. To move
    from SQLite to PostgreSQL, add 'store' to the file and restore .ebbtide/state.db.
    """
    from ebbtide.config import store_in
    from ebbtide.store import backup
    from ebbtide.store.directory import StateDirectory
    from ebbtide.store.engines import shown

    url, directory = store_in(file), StateDirectory(state)
    rows = backup.restore(source, directory, url)
    store = shown(url or directory.database)
    if as_json:
        say_json({"store": store, "backup": str(source), "rows": rows})
    else:
        say(f"Restored {source} to {store}: {_store.summary(rows)}.")
