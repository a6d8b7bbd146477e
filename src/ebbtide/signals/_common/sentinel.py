"""A client of whichever Redis server the sentinels call the master."""

from typing import Any

from redis.asyncio import Redis
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool

from ebbtide.signals._common.redis_tls import present_certificate
from ebbtide.signals._common.tls import ClientTls


class _Pool(SentinelConnectionPool):
    async def get_connection(self, *args: Any, **kwargs: Any) -> Any:
        # redis-py notices a failover by a refused write. A reader would stay with the old master.
        await self.get_master_address()  # type: ignore[no-untyped-call]
        return await super().get_connection(*args, **kwargs)  # type: ignore[no-untyped-call]


class _Master(Redis):
    async def aclose(self, close_connection_pool: bool | None = None) -> None:
        """Also closes the connections to the sentinels, which redis-py leaves open."""
        pool: Any = self.connection_pool
        await super().aclose(close_connection_pool)
        for sentinel in pool.sentinel_manager.sentinels:
            await sentinel.aclose()


def master_client(
    nodes: list[tuple[str, int]],
    for_nodes: dict[str, Any],
    name: str,
    for_master: dict[str, Any],
    tls: ClientTls | None,
) -> Redis:
    sentinel = Sentinel(nodes, sentinel_kwargs=for_nodes)  # type: ignore[no-untyped-call]
    client: Redis = sentinel.master_for(name, _Master, _Pool, **for_master)
    present_certificate(tls, *(each.connection_pool for each in (client, *sentinel.sentinels)))
    return client
