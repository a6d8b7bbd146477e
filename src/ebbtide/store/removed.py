"""Archiving what a removed pool stored, and restoring it if the pool comes back."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from ebbtide.store import schema
from ebbtide.store.statements import put, remove

_NOTES = "removed"
"""The owner of the records that describe the removed pools."""
_PARTS = ("kind", "rules", "versions", "updates")
"""A pool's records and history are owned by pool/NAME/PART."""
_PROBES = "/probes/"
"""The notes of a group's probes are owned by pool/NAME/probes/GROUP."""


class RemovedPool(NamedTuple):
    name: str
    kind: str
    """Only a pool of the same kind can read the records."""
    source: str
    removed_at: float
    retention: float
    """How long the pool itself kept its results."""
    paused: bool
    override: int | None
    left_workers: bool
    """Whether the pool's workers are externally owned, and may still run."""

    @property
    def key(self) -> str:
        return f"{self.name}/{self.kind}"


def load(db: Connection) -> list[RemovedPool]:
    notes = select(schema.records.c.value).where(schema.records.c.owner == _NOTES)
    return [RemovedPool(**note) for note in db.scalars(notes)]


def set_aside(db: Connection, pools: Sequence[RemovedPool]) -> None:
    """Moves the pools' records out of use, and deletes their other rows. Safe to repeat."""
    forget_live(db, [pool.name for pool in pools], keep_records=True)
    _move(db, {f"pool/{pool.name}": f"{_NOTES}/{pool.key}" for pool in pools})
    notes = [{"owner": _NOTES, "key": pool.key, "value": pool._asdict()} for pool in pools]
    put(db, schema.records, notes)


def restore(db: Connection, pools: Sequence[RemovedPool]) -> None:
    _move(db, {f"{_NOTES}/{pool.key}": f"pool/{pool.name}" for pool in pools})
    put(db, schema.pools, [{"name": pool.name, "source": pool.source} for pool in pools])
    put(db, schema.overrides, [{"pool": p.name, "replicas": p.override} for p in pools if p.paused])
    remove(db, schema.records, [{"owner": _NOTES, "key": pool.key} for pool in pools])


def forget(db: Connection, pools: Sequence[RemovedPool]) -> None:
    _move(db, {f"{_NOTES}/{pool.key}": None for pool in pools})
    remove(db, schema.records, [{"owner": _NOTES, "key": pool.key} for pool in pools])


def forget_live(db: Connection, names: Sequence[str], *, keep_records: bool = False) -> None:
    """Deletes the rows of pools that have not been set aside. Holds belong to their workers."""
    remove(db, schema.pools, [{"name": name} for name in names])
    for table in (schema.workers, schema.overrides, schema.decisions):
        remove(db, table, [{"pool": name} for name in names])
    if not keep_records:
        _move(db, {f"pool/{name}": None for name in names})


def _move(db: Connection, prefixes: dict[str, str | None]) -> None:
    """Renames each owner PREFIX/PART. With None for the new prefix, its rows are deleted."""
    owner = schema.records.c.owner
    of_probes = db.scalars(select(owner).where(owner.contains(_PROBES)).distinct())
    owners = [(prefix, f"/{part}") for prefix in prefixes for part in _PARTS]
    for each in of_probes:
        # A pool may itself be named "probes", so count the prefix's parts and do not search.
        *start, rest = each.split("/", 3 if each.startswith(_NOTES) else 2)
        if (prefix := "/".join(start)) in prefixes and f"/{rest}".startswith(_PROBES):
            owners.append((prefix, f"/{rest}"))
    moves = [
        {"old": old + part, "new": (new := prefixes[old]) and new + part} for old, part in owners
    ]
    renames = [move for move in moves if move["new"]]
    for table in (schema.records, schema.history):
        remove(db, table, [{"owner": move["old"]} for move in moves if not move["new"]])
        if renames:
            rows = update(table).where(table.c.owner == bindparam("old"))
            db.execute(rows.values(owner=bindparam("new")), renames)
