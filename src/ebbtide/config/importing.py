"""Several files of other tools as one Ebbtide file."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ebbtide.config.importers.importer import Purpose, Request
from ebbtide.config.loading import interpret, read
from ebbtide.config.problems import START, ConfigError, Problem
from ebbtide.config.source import as_json, as_yaml
from ebbtide.config.tree import Entry, Map

_SECTIONS = ("profiles", "pools")


@dataclass(frozen=True, slots=True)
class Imported:
    root: Map = field(repr=False)
    warnings: tuple[Problem, ...]

    def yaml(self) -> str:
        return as_yaml(self.root)

    def json(self) -> str:
        return json.dumps(as_json(self.root), indent=2) + "\n"


def import_files(
    paths: Sequence[Path],
    environment: Mapping[str, str] | None = None,
    *,
    backend: str | None = None,
) -> Imported:
    """Raises the errors of all the files at once."""
    environment = os.environ if environment is None else environment
    top: dict[str, Entry] = {}
    sections: dict[str, dict[str, Entry]] = {key: {} for key in _SECTIONS}
    errors: list[Problem] = []
    warnings: list[Problem] = []
    for path in paths:
        request = Request(Purpose.IMPORT, backend, sections["pools"] if len(paths) > 1 else None)
        try:
            config, root = interpret(read(path), path, environment, request)
        except ConfigError as error:
            errors += error.problems
            continue
        warnings += config.warnings
        for key, entry in root.entries.items():
            if key in sections and isinstance(entry.value, Map):
                sections[key] |= entry.value.entries
            else:
                top[key] = entry
    if errors:
        raise ConfigError(errors)
    top |= {key: Entry(START, Map(START, named)) for key, named in sections.items() if named}
    return Imported(Map(START, top), tuple(warnings))
