"""Who is connected to a Redis server, and what each connection last did."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ebbtide.model.address import Connection, client_address
from ebbtide.model.errors import describe

BLOCKING_POPS = frozenset(
    ("blpop", "brpop", "blmpop", "blmove", "brpoplpush", "bzpopmin", "bzpopmax", "bzmpop")
)
MOVES = frozenset(("blmove", "brpoplpush"))
"""These pops put the item in a second list, where a rule may count it."""
_STREAM_READS = frozenset(("xread", "xreadgroup"))
_PLAIN_POPS = frozenset(("spop", *(pop[1:] for pop in BLOCKING_POPS)))
_POLLS = _STREAM_READS | _PLAIN_POPS | {"zrangebyscore"}
_TAKES_NOTHING = frozenset(
    (
        *("null", "hello", "auth", "select", "ping", "info", "client", "command", "cluster"),
        *("script", "config", "subscribe", "psubscribe", "xgroup", "xinfo", "watch"),
    )
)
"""The commands with which a client sets itself up, or by which Ebbtide looks on."""


class Client(NamedTuple):
    connection: Connection
    opened_at: float
    """This is up to a second too late, since Redis counts whole seconds."""
    silent_for: int
    command: str
    """The connection's last command, in lower case and without a subcommand."""
    is_blocked: bool
    is_subscribed: bool = False

    @property
    def is_waiting(self) -> bool:
        return self.is_blocked and self.command in BLOCKING_POPS | _STREAM_READS

    @property
    def has_popped(self) -> bool:
        return not self.is_blocked and self.command in BLOCKING_POPS

    @property
    def polls(self) -> bool:
        return not self.is_blocked and self.command in _POLLS

    @property
    def may_have_taken(self) -> bool:
        return not self.is_waiting and self.command not in _TAKES_NOTHING


class Clients(NamedTuple):
    every: Sequence[Client] = ()
    """The connections to the rule's database."""
    blocking_pops: int | None = None
    """How many blocking pops the server has ever run. None if it does not say."""
    has_pollers: bool = False
    """The server has run a pop that does not block."""
    refusal: str | None = None
    """Why the server does not list its connections."""


async def clients_of(redis: Any, database: int, *, is_cluster: bool) -> Clients:
    from redis import ResponseError

    async def from_each_node(*command: str) -> list[Any]:
        if not is_cluster:
            return [await redis.execute_command(*command)]
        nodes = (await redis.initialize()).get_primaries()
        return [await redis.execute_command(*command, target_nodes=node) for node in nodes]

    try:
        listed = [row for rows in await from_each_node("CLIENT LIST") for row in rows]
    except ResponseError as error:
        return Clients(refusal=describe(error))
    now = time.time()
    try:
        clients = [_client(row, now) for row in listed if int(row.get("db", 0)) == database]
    except (KeyError, ValueError):
        # Other servers speak Redis's protocol too. A failed poll would hold every worker for ever.
        return Clients(refusal="its reply does not show what each connection is doing")
    # Count after listing, so that the count includes the pop of every client that is listed.
    try:
        stats = await from_each_node("INFO", "commandstats")
    except ResponseError:
        return Clients(clients)

    def calls(commands: frozenset[str]) -> int:
        counts = (each.get(f"cmdstat_{command}", {}) for each in stats for command in commands)
        return sum(count.get("calls", 0) for count in counts)

    return Clients(clients, calls(BLOCKING_POPS), calls(_PLAIN_POPS) > 0)


def _client(row: Mapping[str, str], now: float) -> Client:
    host, _, port = row["addr"].rpartition(":")
    return Client(
        Connection(client_address(host, int(port)), row["id"]),
        opened_at=now - int(row["age"]),
        silent_for=int(row["idle"]),
        command=row["cmd"].lower().partition("|")[0],
        is_blocked="b" in row["flags"],
        is_subscribed="P" in row["flags"],
    )
