"""Keeping secrets out of logs, and out of the messages that quote other programs."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

from ebbtide.support.secret_shapes import MASK, is_secret, is_secret_name, name_of, secret_spans

_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)([^\s/]{1,1024})@")
_QUERY_PASSWORD = re.compile(
    r"([?&](?:password|(?:access_)?token|api_?key|sig|x-amz-signature)=)([^\s&#'\"]+)", re.I
)
WORKER_TOKEN_PREFIX = "ebbtide_w_"
TEAM_TOKEN_PREFIX = "ebbtide_t_"
# These tokens are known only by their shape: a team's, a process's, or a pod's.
_TOKEN = re.compile(
    rf"(?:{WORKER_TOKEN_PREFIX}|{TEAM_TOKEN_PREFIX})[\w-]{{43}}"
    r"|\beyJ[\w-]{8,500}+\.eyJ[\w-]++\.[\w-]++"
)
_SCHEME = re.compile(r"(?:Bearer|Basic|Token) +(\S+)", re.I)
# Hiding a shorter value would mangle ordinary text, and so give the value away.
_SHORTEST = 6
_FEW = 200
"""Up to this many secrets, searching for each is quicker than one pass over the text."""


def secrets_in(name: str, value: str) -> set[str]:
    """The parts of a setting or variable that must not be shown."""
    found = {value[start:end] for start, end in secret_spans(value)}
    found |= {unquote(password) for password in found}
    if is_secret(name, value):
        found.add(value)
    # A server that refuses a header often quotes the token alone.
    return found | {match[1] for each in found if (match := _SCHEME.fullmatch(each))}


def secrets_within(value: object, name: str = "") -> Iterator[str]:
    """The secrets in maps and lists. Everything under a secret's name is secret."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_within(item, name if is_secret_name(name) else name_of(key, value))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_within(item, name)
        # A list of words may be a command, in which an option's value is the next word.
        yield from secrets_in("", "\0".join(item for item in value if isinstance(item, str)))
    elif isinstance(value, str):
        yield from secrets_in(name, value)


def without_own_tokens(environment: Mapping[str, str]) -> dict[str, str]:
    """Removes Ebbtide's tokens, which the controller's child processes must not inherit."""
    return {
        name: value
        for name, value in environment.items()
        if not (name.startswith("EBBTIDE_") and "TOKEN" in name)
    }


class Redactor:
    """Owns the secrets that are known, and hides them and the passwords in URLs.

    It is for logs and diagnostics only, and never for results or stored data. It forgets no
    secret, since old workers have old ones. Threads may share one.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        wider: "Redactor | None" = None,
        tells: "Redactor | None" = None,
    ) -> None:
        """`tells` is given each secret too, but its own secrets are not hidden by this one."""
        self._tells = tells
        self.wider = wider
        """A redactor whose secrets are hidden too. This one's then affect no other pool."""
        self._secrets: set[str] = set()
        self._lengths: dict[str, frozenset[int]] = {}
        """For the first characters of a secret, the lengths of those that begin so."""
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        for secret in (each for each in secrets if len(each) >= _SHORTEST):
            if self._tells:
                self._tells.add([secret])
            for form in (secret, json.dumps(secret)[1:-1]):
                start = form[:_SHORTEST]
                self._lengths[start] = self._lengths.get(start, frozenset()) | {len(form)}
                self._secrets.add(form)

    def __call__(self, text: str) -> str:
        found = self._found_in(text) | (self.wider._found_in(text) if self.wider else set())
        for secret in sorted(found, key=lambda each: (-len(each), each)):
            text = text.replace(secret, MASK)
        text = _TOKEN.sub(MASK, text)
        return _QUERY_PASSWORD.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}@", text))

    def narrowed_to(self, text: str) -> "Redactor":
        """A redactor that hides, of the wider one's secrets, only those that the text has."""
        return Redactor([*self._secrets, *(self.wider._found_in(text) if self.wider else ())])

    def _found_in(self, text: str) -> set[str]:
        if len(self._secrets) <= _FEW:
            return {secret for secret in tuple(self._secrets) if secret in text}
        return self._secrets.intersection(
            text[start : start + length]
            for start in range(len(text))
            for length in self._lengths.get(text[start : start + _SHORTEST], ())
        )
