"""The keys that a `redis` rule names, for its signal and its probe alike."""

from typing import TYPE_CHECKING, Self, cast

from pydantic import model_validator

from ebbtide.model.credentials import Reference
from ebbtide.model.errors import EbbtideError
from ebbtide.model.settings import Flag, SettingError, Text, Texts
from ebbtide.signals._common.redis import RedisSource

if TYPE_CHECKING:
    from redis.asyncio import Redis

MAX_KEYS = 10_000
PAGE = 1000


class RedisKeys(RedisSource):
    safe_keys = "key pattern group cluster"

    key: Texts = ()
    """The rule sums the sizes of this key, or of this list of keys."""
    pattern: Text | None = None
    """The keys that match this glob, such as queue:*, count. Strings and hashes are skipped."""
    group: Text | None = None
    """In a stream, only the entries that this consumer group has not read or acknowledged count."""
    cluster: Flag = False
    """The URL's hosts, with commas between them, are nodes of a Redis Cluster."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.key and not self.pattern:
            raise ValueError("has nothing to read; add 'key' or 'pattern'")
        return self

    @model_validator(mode="after")
    def _cluster_is_possible(self) -> Self:
        if self.cluster and self.sentinel:
            raise SettingError("cannot go with 'sentinel'; keep one of them", "cluster")
        if self.cluster and not isinstance(self.url, Reference) and self.database():
            raise SettingError("names a database, and a cluster has only 0; remove it", "url")
        return self

    def has_nodes(self) -> bool:
        return self.cluster or super().has_nodes()

    def keys_client(self) -> "Redis":
        # The cluster client and the plain one have the same commands, but no common type.
        return cast("Redis", self.cluster_client()) if self.cluster else self.client()

    async def matches(self, redis: "Redis") -> set[str]:
        matched = set[str]()
        if self.pattern:
            async for key in redis.scan_iter(match=self.pattern, count=PAGE):
                matched.add(key)
                if len(matched) > MAX_KEYS:
                    raise EbbtideError(f"more than {MAX_KEYS} keys match; narrow the pattern")
        return matched
