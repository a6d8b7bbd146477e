"""The key that ties a request to a worker."""

import hashlib
import re

from ebbtide.proxy.settings import Affinity
from ebbtide.proxy.wire import HeaderFields

_ODD = 0x9E3779B97F4A7C15
"""2**64 divided by the golden ratio, the usual multiplier for hashing."""


def digest(data: bytes) -> int:
    """A hash that is the same in every process, so that all proxies choose the same worker."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest())


def rank(key: int, worker: int) -> int:
    """Mixes two digests, at a fraction of the cost of a third."""
    mixed = (key ^ worker) * _ODD % 2**64
    return (mixed ^ mixed >> 32) * _ODD % 2**64


def key_in_head(affinity: Affinity, fields: HeaderFields) -> int | None:
    value = None
    if affinity.header:
        value = fields.get(affinity.header.lower().encode())
    elif affinity.cookie:
        pattern = rb"(?:^|[;,]) ?%b=([^;,]*)" % re.escape(affinity.cookie.encode())
        value = (found := re.search(pattern, fields.get(b"cookie") or b"")) and found[1]
    return digest(value) if value else None
