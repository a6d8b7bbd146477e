"""Which teams' tokens have let a program into a pool, so that revoking one can cut it off."""

from collections.abc import Awaitable, Mapping
from typing import Any

from ebbtide.api.callers import LiveTokens
from ebbtide.model.kind import KindContext

_RECORD = "admitted"


class Admissions:
    """Owns the stored keys of the tokens with which programs were given the pool's credentials."""

    def __init__(self, context: KindContext) -> None:
        self.live_tokens = context.shared.get(LiveTokens)
        self._records = context.records
        self._keys: set[str] = set()

    @property
    def revoked(self) -> set[str]:
        return self._keys - self.live_tokens.keys

    def restore(self, records: Mapping[str, Any]) -> None:
        self._keys = set(records.get(_RECORD, ()))

    def add(self, key: str) -> Awaitable[None]:
        """Await this before giving out credentials, or a restart could forget who has them."""
        self._keys.add(key)
        return self._records.save({_RECORD: sorted(self._keys)})

    def clear(self) -> None:
        """Call this once the credentials that were given out no longer work."""
        self._keys.clear()
        self._records.save({_RECORD: []})
