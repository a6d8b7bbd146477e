"""The references, variables and files that stand for a cluster's secrets in the new file."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args, get_origin

from ebbtide.config.importers.building import unused
from ebbtide.config.importers.objects import Object
from ebbtide.config.problems import Place
from ebbtide.model.credentials import Referable
from ebbtide.model.settings import Settings
from ebbtide.model.trigger import UNSET

_MOUNTS = "/etc/secrets"


class SecretSource(NamedTuple):
    words: tuple[str, ...]
    """The words from which the name of the variable or file is made."""
    namespace: str | None
    description: str
    secret: tuple[str, str] | None = None
    """The name of the Secret that has the value, and the key."""
    text: str = ""
    """The value itself, if an object other than a Secret spells it out."""

    def path(self) -> str:
        steps = (self.namespace, *self.words) if self.namespace else self.words
        return "/".join([_MOUNTS, *(re.sub(r"[^\w.-]+|^\.\.", "-", step) for step in steps)])


def spelt_out(owner: Object, key: str, at: Place) -> SecretSource:
    """Makes a reference for a secret that is written in the object itself."""
    description = f"the secret that {owner} has at {at.line}:{at.column}"
    return SecretSource((owner.name, key), owner.namespace, description)


def takes_reference(annotation: object, path: Sequence[str]) -> bool:
    """Whether the setting at this path of a model may be {secret: NAME, key: KEY}."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        field = annotation.model_fields.get(path[0]) if path else None
        parts = (field.annotation, *field.metadata) if field else ()
        return any(takes_reference(each, path[1:]) for each in parts)
    if get_origin(annotation) is Mapping:
        return bool(path) and takes_reference(get_args(annotation)[1], path[1:])
    if annotation is Referable:
        return not path
    return any(takes_reference(each, path) for each in get_args(annotation))


class References:
    """Owns the variable names, so that each secret has one name across all the files."""

    def __init__(self) -> None:
        self._names: dict[SecretSource, str] = {}
        self._taken: set[str] = set()

    def name(self, reference: SecretSource) -> str:
        if reference not in self._names:
            stem = re.sub(r"[^A-Z0-9]+", "_", "_".join(reference.words).upper()).strip("_")[:100]
            # EBBTIDE_TOKEN is the administrator's, and must not be sent to a source.
            if not stem[:1].isalpha() or stem.startswith("EBBTIDE_"):
                stem = f"KEDA_{stem}"
            self._names[reference] = unused(stem, self._taken, "_")
            self._taken.add(self._names[reference])
        return self._names[reference]

    def variable(self, reference: SecretSource, unset: str = UNSET) -> tuple[str, str]:
        """Returns the variable's text for the file, and what to tell the user."""
        name = self.name(reference)
        return f"${{{name}:-{unset}}}", f"set {name} for the controller, to {reference.description}"
