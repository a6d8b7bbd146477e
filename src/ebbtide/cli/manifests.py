import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

import click

from ebbtide.cli import _options
from ebbtide.cli._output import note, note_warnings, say_json
from ebbtide.model.errors import BadInput
from ebbtide.model.secrets import Redactor
from ebbtide.model.text import quoted, suggest


@click.command()
@_options.file
@click.option("--namespace", metavar="NAME", help="The controller's, and by default the pools'.")
@click.option("--url", metavar="URL", help="Where pods reach it. By default the chart's Service.")
@click.option("--keda-tls", is_flag=True, help="The scaler has TLS. Implied by an https URL.")
@click.option(
    "--group",
    "groups",
    metavar="PROJECT/DEFINITION",
    multiple=True,
    help="Print a ScaledJob for it, from each pool in job mode.",
)
@click.option("--pool", "names", metavar="NAME", multiple=True, help="Only these pools.")
@_options.backend
@_options.json
def manifests(
    file: Path,
    namespace: str | None,
    url: str | None,
    keda_tls: bool,
    groups: tuple[str, ...],
    names: tuple[str, ...],
    backend: str | None,
    as_json: bool,
) -> None:
    """Print KEDA's objects for the pools behind it. Contacts nothing."""
    from ebbtide import config
    from ebbtide.backends.keda import manifests as keda

    home = keda.ControllerAddresses.at(url, namespace, tls=keda_tls)
    content = config.read(file)
    loaded = config.parse(content, file, backend=backend)
    note_warnings(loaded.warnings)
    for name in set(names) - loaded.pools.keys():
        raise BadInput(f"there is no pool {quoted(name)}; {suggest(name, loaded.pools)}")
    pools = [pool for pool in loaded.pools.values() if not names or pool.name in names]
    objects, notes = keda.manifests(pools, groups, home)

    # They are meant for a repository, where a filled-in variable would stay for ever.
    redact = Redactor(each for each in loaded.secrets if each.encode() not in content)
    filled = (text for text in _texts(objects) if text.encode() not in content)
    if any(redact(text) != text for text in filled):
        raise BadInput("a secret would be printed; take it from a Secret, in 'pod_template'")
    for text in notes:
        note(f"note: {text}")
    if as_json:
        say_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        click.echo(_yaml(objects), nl=False)


def _texts(data: object) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict):
        yield from _texts([value for key, value in data.items() if key != "secretName"])
    elif isinstance(data, list):
        for item in data:
            yield from _texts(item)


def _yaml(objects: object) -> bytes:
    from ruamel.yaml import YAML
    from ruamel.yaml.representer import SafeRepresenter

    class Quoting(SafeRepresenter):
        def text(self, value: str) -> object:
            # To Kubernetes, a hash such as 0891234 is a number.
            style = "'" if re.fullmatch(r"[-+.]*\d[\w.+-]*", value) else None
            return self.represent_scalar("tag:yaml.org,2002:str", value, style)

    Quoting.add_representer(str, Quoting.text)
    writer, text = YAML(typ="safe", pure=True), io.BytesIO()
    writer.Representer = Quoting
    # Kubernetes reads YAML 1.1, where `on` and `no` need quotes.
    writer.version, writer.default_flow_style, writer.width = (1, 1), False, 2**20
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump_all(json.loads(json.dumps(objects)), text)  # A copy, which has no aliases.
    lines = text.getvalue().splitlines(keepends=True)
    return b"".join(line for line in lines if line not in (b"%YAML 1.1\n", b"...\n"))
