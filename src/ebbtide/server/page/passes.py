"""Passes, which stand for a session in the address of one pool's dashboard.

A browser sends no header with a frame's requests, and the page uses no cookies. The dashboard's
own scripts can read its address, so a pass is good for nothing but that dashboard.
"""

import secrets
from typing import NamedTuple

from ebbtide.model.address import Address
from ebbtide.model.clock import Clock

PASS_LIFE = 300.0
"""A pass lapses this long after the page last asked for it."""


class _Pass(NamedTuple):
    token: str
    pool: str
    expires_at: float


class Passes:
    """Owns the passes. They are not stored, since the page asks for another after a restart."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._passes: dict[str, _Pass] = {}
        self._secrets: dict[tuple[str, str, Address], str] = {}
        """The secret of each pass, by what it was issued for. The first to lapse comes first."""

    def issue(self, token: str, pool: str, dashboard: Address) -> str:
        """Renews the token's pass. A new dashboard gets a new pass, which makes the page reload."""
        now = self._clock.now()
        while self._secrets:
            oldest = next(iter(self._secrets))
            if self._passes[self._secrets[oldest]].expires_at > now:
                break
            del self._passes[self._secrets.pop(oldest)]
        key = token, pool, dashboard
        self._secrets[key] = secret = self._secrets.pop(key, None) or secrets.token_urlsafe(18)
        self._passes[secret] = _Pass(token, pool, now + PASS_LIFE)
        return secret

    def token_behind(self, secret: str, pool: str) -> str:
        """The token for which the pass was issued, or an empty string if it is not valid here."""
        found = self._passes.get(secret)
        is_valid = found and found.pool == pool and found.expires_at > self._clock.now()
        return found.token if found and is_valid else ""
