from pathlib import Path

import click

from ebbtide.cli import _options
from ebbtide.cli._output import note_warnings


@click.command("import")
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, readable=False),
)
@click.option("--resources", is_flag=True, help="Print Pool resources in place of a file.")
@_options.backend
@_options.json
def import_(files: tuple[Path, ...], resources: bool, backend: str | None, as_json: bool) -> None:
    """Print an Ebbtide file for HPAs, or for KEDA, Knative or SkyPilot files.

    A FILE of - is standard input.
    """
    from ebbtide import config

    paths = [Path("/dev/stdin") if str(file) == "-" else file for file in files]
    imported = config.import_files(paths, backend=backend, as_resources=resources)
    note_warnings(imported.warnings)
    # Write bytes, since the file must be UTF-8 whatever the terminal's encoding.
    click.echo((imported.json() if as_json else imported.yaml()).encode(), nl=False)
