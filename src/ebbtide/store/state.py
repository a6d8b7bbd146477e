"""What the loop keeps: pools, workers, holds, events, overrides and recent decisions."""

from asyncio import Future
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from ebbtide.model.history import Page, Second
from ebbtide.model.signal import Event
from ebbtide.model.worker import DrainCause, GroupId, SavedWorker, Worker, WorkerState
from ebbtide.store import history, schema
from ebbtide.store.database import Database
from ebbtide.store.statements import put, remove

DECISIONS_KEPT = 100
"""How many decisions are kept for each group."""

_RECEIPTS = "receipts"
"""The owner of the records that say which deliveries of an event have been counted."""

_decisions = schema.decisions.c
_of_group = _decisions.pool == bindparam("pool"), _decisions.group_name == bindparam("group_name")
_ADD_DECISION = insert(schema.decisions)
_PRUNE_DECISIONS = delete(schema.decisions).where(
    *_of_group,
    _decisions.id
    <= select(_decisions.id)
    .where(*_of_group)
    .order_by(_decisions.id.desc())
    .offset(DECISIONS_KEPT)
    .limit(1)
    .scalar_subquery(),
)
_RECORDS = select(schema.records).where(
    schema.records.c.owner.in_(bindparam("owners", expanding=True))
)


class SavedHold(NamedTuple):
    name: str
    holder: str
    since: float
    pid: int | None


@dataclass(slots=True)
class SavedGroup:
    workers: dict[str, SavedWorker] = field(default_factory=dict)
    """The group's workers, by uid."""
    desired: int | None = None


@dataclass(slots=True)
class SavedPool:
    source: str = ""
    groups: dict[str, SavedGroup] = field(default_factory=lambda: defaultdict(SavedGroup))
    paused: bool = False
    override: int | None = None


class PastDecision(NamedTuple):
    group: str
    at: float
    desired: int
    reasons: list[str]


class Store:
    """The loop's queries. Each is queued when called; await the result if its commit matters."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def load_pools(self) -> Future[dict[str, SavedPool]]:
        return self.database.read(_load_pools)

    def save_pool(self, name: str, source: str) -> Future[None]:
        return self.save_pools({name: source})

    def save_pools(self, sources: Mapping[str, str]) -> Future[None]:
        rows = [{"name": name, "source": source} for name, source in sources.items()]
        return self.database.run(lambda db: put(db, schema.pools, rows))

    def forget_group(self, group: GroupId) -> Future[None]:
        key = {"pool": group.pool, "group_name": group.name}
        return self.database.run(lambda db: remove(db, schema.decisions, [key]))

    def save_workers(self, group: GroupId, workers: Iterable[Worker]) -> Future[None]:
        rows = [
            {
                "pool": group.pool,
                "uid": worker.instance.uid,
                "group_name": group.name,
                "name": worker.name,
                "state": worker.state.value,
                "since": worker.since,
                "cause": worker.cause.value if worker.cause else None,
                "stop_ordered_at": worker.stop_ordered_at,
            }
            for worker in workers
        ]
        return self.database.run(lambda db: put(db, schema.workers, rows))

    def forget_workers(self, pool: str, uids: Sequence[str]) -> Future[None]:
        keys = [{"pool": pool, "uid": uid} for uid in uids]
        return self.database.run(lambda db: remove(db, schema.workers, keys))

    def worker_uids(self) -> Future[set[str]]:
        return self.database.read(lambda db: set(db.scalars(select(schema.workers.c.uid))))

    def load_holds(self) -> Future[list[tuple[str, str, SavedHold]]]:
        """Loads every hold, with the pool under which it is stored and its worker's uid."""
        return self.database.read(
            lambda db: [
                (row.pool, row.worker_uid, SavedHold(row.name, row.holder, row.since, row.pid))
                for row in db.execute(select(schema.holds))
            ]
        )

    def forget_holds(self, workers: Sequence[tuple[str, str]]) -> Future[None]:
        """Deletes all the holds of these workers, each given by its pool and its uid."""
        keys = [{"pool": pool, "worker_uid": uid} for pool, uid in workers]
        return self.database.run(lambda db: remove(db, schema.holds, keys))

    def save_hold(self, pool: str, uid: str, hold: SavedHold) -> Future[None]:
        row = {"pool": pool, "worker_uid": uid, **hold._asdict()}
        return self.database.run(lambda db: put(db, schema.holds, [row]))

    def forget_hold(self, pool: str, uid: str, name: str, holder: str) -> Future[None]:
        key = {"pool": pool, "worker_uid": uid, "name": name, "holder": holder}
        return self.database.run(lambda db: remove(db, schema.holds, [key]))

    def load_events(self) -> Future[dict[str, Event]]:
        query = select(schema.events)
        return self.database.read(
            lambda db: {r.name: Event(r.value, r.at) for r in db.execute(query)}
        )

    def load_receipts(self) -> Future[dict[str, OrderedDict[str, None]]]:
        return self.database.read(_load_receipts)

    def save_event(
        self, name: str, event: Event, new: Sequence[str] = (), old: Sequence[str] = ()
    ) -> Future[None]:
        """Saves the value and its `new` receipts, and drops the `old` ones, in one transaction."""

        def key(receipt: str) -> dict[str, object]:
            return {"owner": _RECEIPTS, "key": f"{name}/{receipt}"}

        def save(db: Connection) -> None:
            put(db, schema.events, [{"name": name, **event._asdict()}])
            put(db, schema.records, [key(receipt) | {"value": event.at} for receipt in new])
            remove(db, schema.records, [key(receipt) for receipt in old])

        return self.database.run(save)

    def save_override(self, pool: str, replicas: int | None) -> Future[None]:
        row = {"pool": pool, "replicas": replicas}
        return self.database.run(lambda db: put(db, schema.overrides, [row]))

    def forget_override(self, pool: str) -> Future[None]:
        return self.database.run(lambda db: remove(db, schema.overrides, [{"pool": pool}]))

    def add_decision(self, pool: str, decision: PastDecision) -> Future[None]:
        key = {"pool": pool, "group_name": decision.group}
        row = {**key, "at": decision.at, "desired": decision.desired, "reasons": decision.reasons}

        def add(db: Connection) -> None:
            db.execute(_ADD_DECISION, row)
            db.execute(_PRUNE_DECISIONS, key)

        return self.database.run(add)

    def decisions(self, pool: str, limit: int) -> Future[list[PastDecision]]:
        """Loads a pool's latest decisions, the newest first."""
        query = (
            select(_decisions.group_name, _decisions.at, _decisions.desired, _decisions.reasons)
            .where(_decisions.pool == pool)
            .order_by(_decisions.id.desc())
            .limit(limit)
        )
        return self.database.read(lambda db: [PastDecision(*row) for row in db.execute(query)])

    def records(self, owner: str) -> "OwnedRecords":
        return OwnedRecords(self.database, owner)

    def load_records(self, owners: Sequence[str]) -> Future[dict[str, dict[str, Any]]]:
        return self.database.read(lambda db: _load_records(db, owners))


class OwnedRecords:
    """The `Records` of one plugin, which for a kind are its `Journal`."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._owner = owner

    def load(self) -> Future[dict[str, Any]]:
        return self._database.read(lambda db: _load_records(db, [self._owner])[self._owner])

    def save(self, records: Mapping[str, Any]) -> Future[None]:
        rows = [
            {"owner": self._owner, "key": key, "value": value} for key, value in records.items()
        ]
        return self._database.run(lambda db: put(db, schema.records, rows))

    def delete(self, keys: Iterable[str]) -> Future[None]:
        rows = [{"owner": self._owner, "key": key} for key in keys]
        return self._database.run(lambda db: remove(db, schema.records, rows))

    def add_history(self, seconds: Sequence[Second], keep_since: int) -> Future[None]:
        return self._database.run(lambda db: history.add(db, self._owner, seconds, keep_since))

    def history(self, since: int) -> Future[Page]:
        return self._database.read(lambda db: history.page(db, self._owner, since))


def _load_records(db: Connection, owners: Sequence[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {owner: {} for owner in owners}
    for row in db.execute(_RECORDS, {"owners": owners}):
        found[row.owner][row.key] = row.value
    return found


def _load_receipts(db: Connection) -> dict[str, OrderedDict[str, None]]:
    """Each event's receipts, the oldest first."""
    found: dict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
    for key, _ in sorted(_load_records(db, [_RECEIPTS])[_RECEIPTS].items(), key=itemgetter(1)):
        name, _, receipt = key.partition("/")
        found[name][receipt] = None
    return found


def _load_pools(db: Connection) -> dict[str, SavedPool]:
    pools: dict[str, SavedPool] = defaultdict(SavedPool)
    for row in db.execute(select(schema.pools)):
        pools[row.name].source = row.source
    for row in db.execute(select(schema.overrides)):
        pools[row.pool].paused, pools[row.pool].override = True, row.replicas

    for row in db.execute(select(schema.workers)):
        pools[row.pool].groups[row.group_name].workers[row.uid] = SavedWorker(
            name=row.name,
            state=WorkerState(row.state),
            since=row.since,
            cause=DrainCause(row.cause) if row.cause else None,
            stop_ordered_at=row.stop_ordered_at,
        )

    latest = select(func.max(_decisions.id)).group_by(_decisions.pool, _decisions.group_name)
    query = select(_decisions.pool, _decisions.group_name, _decisions.desired)
    for pool, group, desired in db.execute(query.where(_decisions.id.in_(latest))):
        pools[pool].groups[group].desired = desired
    return dict(pools)
