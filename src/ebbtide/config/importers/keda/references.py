"""The variables and files that stand for a cluster's secrets in the new file."""

import re
from typing import NamedTuple

from ebbtide.config.importers.building import unused
from ebbtide.config.importers.objects import Object
from ebbtide.config.problems import Place
from ebbtide.model.secrets import secrets_in
from ebbtide.model.trigger import UNSET

_MOUNTS = "/etc/secrets"

_SECRET_NAME = re.compile(r"(?i)connection.?string|(?:^|[_-])(?:dsn|pass|pwd|sas|pat)$")
_PASSWORD_NAME = re.compile(r"(?i)pass|pwd")
_SETTING = re.compile(r"(?i)[0-9.]{1,7}|true|false")
# In a connection string, a URL, a header or a command line. What follows a $ is only a reference.
_SECRET_INSIDE = re.compile(
    r"""(?ix) (?: passw(?:or)?d | pwd | secret | token | (?:api|access|account).?key | \bsig )
              ["']? (?: = | :\ ? ) ["']? [^\s$"']
          | -- (?: [a-z]{1,20}- ){0,3} (?: password | secret | token | api-key ) \ ["']? [^\s$"'-]
          | \b (?: Bearer | Basic ) \ [\w+/=.-]{8}
          | :// [^\s/@$]{1,1024} @
          | PRIVATE\ KEY-----"""
)


def holds_secret(name: str, text: str) -> bool:
    """Errs towards yes, but not for `maxTokens: 100`."""
    if not text or re.fullmatch(r"\$\(\w+\)", text):
        return False
    if _SETTING.fullmatch(text) and not _PASSWORD_NAME.search(name):
        return False
    return bool(
        text in secrets_in(name, text) or _SECRET_NAME.search(name) or _SECRET_INSIDE.search(text)
    )


class Reference(NamedTuple):
    words: tuple[str, ...]
    """What its variable or file is named for."""
    namespace: str | None
    description: str

    def path(self) -> str:
        steps = (self.namespace, *self.words) if self.namespace else self.words
        return "/".join([_MOUNTS, *(re.sub(r"[^\w.-]+|^\.\.", "-", step) for step in steps)])


def spelt_out(owner: Object, key: str, at: Place) -> Reference:
    """For a secret that is written in the object itself."""
    description = f"the secret that {owner} has at {at.line}:{at.column}"
    return Reference((owner.name, key), owner.namespace, description)


class References:
    """One variable for each value, over all the files."""

    def __init__(self) -> None:
        self._names: dict[Reference, str] = {}
        self._taken: set[str] = set()

    def name(self, reference: Reference) -> str:
        if reference not in self._names:
            stem = re.sub(r"[^A-Z0-9]+", "_", "_".join(reference.words).upper()).strip("_")[:100]
            # EBBTIDE_TOKEN is the administrator's, and must not be sent to a source.
            if not stem[:1].isalpha() or stem.startswith("EBBTIDE_"):
                stem = f"KEDA_{stem}"
            self._names[reference] = unused(stem, self._taken, "_")
            self._taken.add(self._names[reference])
        return self._names[reference]

    def variable(self, reference: Reference, unset: str = UNSET) -> tuple[str, str]:
        """Its text in the file, and what to tell the user."""
        name = self.name(reference)
        return f"${{{name}:-{unset}}}", f"set {name} for the controller, to {reference.description}"
