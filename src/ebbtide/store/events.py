"""Each event's latest value, and the receipts of the deliveries that have been counted."""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from operator import itemgetter

from sqlalchemy import Connection, select

from ebbtide.model.signal import Event
from ebbtide.store import schema
from ebbtide.store.statements import put, remove

_OWNER = "receipts"


def load(db: Connection) -> dict[str, Event]:
    return {row.name: Event(row.value, row.at) for row in db.execute(select(schema.events))}


def save(db: Connection, name: str, event: Event) -> None:
    put(db, schema.events, [{"name": name, **event._asdict()}])


def load_receipts(db: Connection) -> dict[str, OrderedDict[str, None]]:
    """By event, the oldest first."""
    columns = schema.records.c
    rows = db.execute(select(columns.key, columns.value).where(columns.owner == _OWNER))
    found: dict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
    for key, _ in sorted(rows, key=itemgetter(1)):
        name, _, receipt = key.partition("/")
        found[name][receipt] = None
    return found


def save_receipts(
    db: Connection, name: str, at: float, new: Sequence[str], old: Sequence[str]
) -> None:
    put(db, schema.records, [{"owner": _OWNER, "key": f"{name}/{key}", "value": at} for key in new])
    remove(db, schema.records, [{"owner": _OWNER, "key": f"{name}/{key}"} for key in old])
