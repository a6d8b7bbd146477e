"""Keeping secrets out of text that is logged or shown."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"token(?!i[sz]er)|secret|passw|passphrase|credential|authorization|cookie"
    r"|(api|access|private).?key|[_-](key|pass|pwd)$",
    re.I,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)([^\s/]{1,1024})@")
_QUERY_PASSWORD = re.compile(r"([?&](?:password|token|api_?key)=)([^\s&#'\"]+)", re.I)
WORKER_TOKEN_PREFIX = "ebbtide_w_"
# Workers' tokens are known only by their shape: a process's, or a pod's.
_WORKER_TOKEN = re.compile(
    rf"{WORKER_TOKEN_PREFIX}[\w-]{{43}}|\beyJ[\w-]{{8,500}}+\.eyJ[\w-]++\.[\w-]++"
)
_SCHEME = re.compile(r"(?:Bearer|Basic|Token) +(\S+)", re.I)
# Hiding a shorter value would mangle ordinary text, and so give the value away.
_SHORTEST = 6


def secrets_in(name: str, value: str) -> set[str]:
    """The parts of a setting or variable that must not be shown."""
    found = {match[2] for match in _URL_PASSWORD.finditer(value)}
    found |= {match[2] for match in _QUERY_PASSWORD.finditer(value)}
    found |= {unquote(password) for password in found}
    if value and _SECRET_NAME.search(name):
        found.add(value)
        # A server that refuses a header often quotes the token alone.
        if match := _SCHEME.fullmatch(value):
            found.add(match[1])
    return found


def secrets_within(value: object, name: str = "") -> Iterator[str]:
    """The same for maps and lists. All that is under a secret's name is secret."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_within(item, name if _SECRET_NAME.search(name) else key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_within(item, name)
    elif isinstance(value, str):
        yield from secrets_in(name, value)


def without_own_tokens(environment: Mapping[str, str]) -> dict[str, str]:
    """What the controller starts must not inherit its credentials."""
    return {
        name: value
        for name, value in environment.items()
        if not (name.startswith("EBBTIDE_") and "TOKEN" in name)
    }


class Redactor:
    """Hides known secrets and the passwords in URLs. It forgets none: old workers have old ones."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: list[str] = []
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        if new := {secret for secret in secrets if len(secret) >= _SHORTEST}:
            self._secrets = sorted(new.union(self._secrets), key=len, reverse=True)

    def data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: "***" if _SECRET_NAME.search(k) else self.data(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return self(value) if isinstance(value, str) else value

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        text = _WORKER_TOKEN.sub("***", text)
        return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))
