"""Other tools' files. To read one more, write an `Importer` and list it here.

Kubernetes objects are read together, by `manifests`, and only on import.
"""

from collections.abc import Collection

from ebbtide.config.importers import skypilot
from ebbtide.config.importers.importer import Importer
from ebbtide.config.problems import Place
from ebbtide.config.tree import Map, Node

IMPORTERS: tuple[Importer, ...] = (skypilot.IMPORTER,)


def importer_for(root: Node) -> Importer | None:
    if not isinstance(root, Map) or "pools" in root.entries:
        return None
    return next((importer for importer in IMPORTERS if importer.recognises(root)), None)


def sets_in(root: Node) -> Collection[Place]:
    importer = importer_for(root)
    return importer.sets(root) if importer and isinstance(root, Map) else ()
