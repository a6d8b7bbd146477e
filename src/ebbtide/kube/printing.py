"""Objects as YAML that Kubernetes reads as it was meant."""

import json
import re
from collections.abc import Sequence

import yaml

from ebbtide.kube.resources import Json


class _Writer(yaml.SafeDumper):
    """Quotes text that Kubernetes would take for a number or a boolean, as 0891234 or y."""


_Writer.add_implicit_resolver("!other", re.compile(r"(?:[-+.]*\d[\w.+-]*|[yYnN])$"), None)


def as_documents(objects: Sequence[Json]) -> str:
    copies = json.loads(json.dumps(objects))  # A copy has no aliases.
    return yaml.dump_all(
        copies,
        Dumper=_Writer,
        explicit_start=True,
        sort_keys=False,
        allow_unicode=True,
        width=2**20,
    )
