"""Several files of other tools as one Ebbtide file, or as Pool resources."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ebbtide.config.checking import Checker
from ebbtide.config.importers import manifests, pool_resources, skypilot
from ebbtide.config.importers.batch import Batch
from ebbtide.config.importers.building import Value, build_map
from ebbtide.config.importers.context import Purpose, Request
from ebbtide.config.importers.objects import Object, is_manifest, objects_in
from ebbtide.config.loading import documents_in, interpret, read
from ebbtide.config.problems import START, ConfigError, Problem, Problems
from ebbtide.config.resources import BACKEND
from ebbtide.config.syntax import Document
from ebbtide.config.tree import Map, MapEntry
from ebbtide.config.writing import as_json, as_yaml
from ebbtide.kube.printing import as_documents
from ebbtide.kube.resources import Json

_WANTED = f"give {manifests.NAME}, or {skypilot.NAME}"
_ONLY_AS_A_FILE = (
    "a SkyPilot file needs a profile and variables, which a Pool resource cannot bring; "
    "import it without --resources"
)


@dataclass(frozen=True, slots=True)
class Imported:
    root: Map = field(repr=False)
    warnings: tuple[Problem, ...]

    def yaml(self) -> str:
        return as_yaml(self.root)

    def json(self) -> str:
        return json.dumps(as_json(self.root), indent=2) + "\n"


@dataclass(frozen=True, slots=True)
class ImportedResources:
    resources: Sequence[Json] = field(repr=False)
    warnings: tuple[Problem, ...]

    def yaml(self) -> str:
        return as_documents(self.resources)

    def json(self) -> str:
        whole = {"apiVersion": "v1", "kind": "List", "items": self.resources}
        return json.dumps(whole, indent=2) + "\n"


def import_files(
    paths: Sequence[Path],
    environment: Mapping[str, str] | None = None,
    *,
    backend: str | None = None,
    as_resources: bool = False,
) -> Imported | ImportedResources:
    """Raises the errors of all the files at once."""
    environment = os.environ if environment is None else environment
    backend = backend or (BACKEND if as_resources else None)
    run = _Import(environment, backend, len(paths) > 1, as_resources)
    for path in paths:
        try:
            run.add(path)
        except ConfigError as error:
            run.errors += error.problems
    return run.finish()


class _Import:
    """Owns the pools, profiles and problems that the files of one import have given so far."""

    def __init__(
        self, environment: Mapping[str, str], backend: str | None, several: bool, as_resources: bool
    ) -> None:
        self.errors: list[Problem] = []
        self._warnings: list[Problem] = []
        self._environment = environment
        self._backend = backend
        self._several = several
        self._as_resources = as_resources
        self._sections: dict[str, dict[str, MapEntry]] = {"profiles": {}, "pools": {}}
        self._objects: list[Object] = []
        self._manifests: list[Problems] = []

    def add(self, path: Path) -> None:
        data = read(path)
        # A whole cluster has many warnings, and each names something that is left behind.
        problems = Problems(path, most_warnings=math.inf)
        documents = documents_in(data, problems)
        roots = [document.root for document in documents]
        if any(map(is_manifest, roots)):
            self._objects += objects_in(roots, Checker(path.parent, problems))
            self._manifests.append(problems)
        elif roots and skypilot.recognises(roots[0]):
            if self._as_resources:
                problems.stop(START, _ONLY_AS_A_FILE)
            self._translate(data, path)
        else:
            problems.stop(roots[0].at if roots else START, _not_importable(documents))

    def finish(self) -> Imported | ImportedResources:
        pools = self._sections["pools"]
        batch = Batch(self._objects, self._backend, self._as_resources)
        converted = manifests.pools_of(batch, pools)
        is_empty = not (batch.read or pools or self.errors)
        pools |= {name: MapEntry(each.keys.at, each.keys) for name, each in converted.items()}
        is_sound = not (self.errors or any(each.errors() for each in self._manifests))
        resources = []
        if self._as_resources and is_sound:
            resources = pool_resources.resources_of(converted.values())
        for problems in self._manifests:
            if is_empty and not problems.errors():
                problems.add(START, f"there is nothing to import here; {_WANTED}")
            self.errors += problems.errors()
            self._warnings += problems.warnings()
        if self.errors:
            raise ConfigError(self.errors)
        if self._as_resources:
            if not resources:  # kubectl would only say that it got no objects.
                self._manifests[0].add(START, "no object could become a Pool resource")
                raise ConfigError([*self._warnings, *self._manifests[0].errors()])
            return ImportedResources(resources, tuple(self._warnings))
        top: dict[str, Value] = {
            "version": 1,
            "backend": self._backend,
            "profiles": self._sections["profiles"] or None,
            "pools": pools,
        }
        return Imported(build_map(top, START), tuple(self._warnings))

    def _translate(self, data: bytes, path: Path) -> None:
        earlier = self._sections["pools"] if self._several else None
        request = Request(Purpose.IMPORT, self._backend, earlier)
        config, root = interpret(data, path, self._environment, request)
        self._warnings += config.warnings
        for key, named in self._sections.items():
            if (entry := root.get(key)) and isinstance(entry.value, Map):
                named |= entry.value.entries


def _not_importable(documents: list[Document]) -> str:
    if documents and isinstance(root := documents[0].root, Map) and "pools" in root.entries:
        return "this is an Ebbtide file already; use it as it is"
    return f"this cannot be imported; {_WANTED}"
