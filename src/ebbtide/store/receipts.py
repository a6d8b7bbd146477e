"""Which deliveries of each event have been counted."""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from operator import itemgetter

from sqlalchemy import Connection, select

from ebbtide.store import schema
from ebbtide.store.statements import put, remove

_OWNER = "receipts"


def load(db: Connection) -> dict[str, OrderedDict[str, None]]:
    """By event, the oldest first."""
    columns = schema.records.c
    rows = db.execute(select(columns.key, columns.value).where(columns.owner == _OWNER))
    found: dict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
    for key, _ in sorted(rows, key=itemgetter(1)):
        name, _, receipt = key.partition("/")
        found[name][receipt] = None
    return found


def save(db: Connection, name: str, at: float, new: Sequence[str], old: Sequence[str]) -> None:
    put(db, schema.records, [{"owner": _OWNER, "key": f"{name}/{key}", "value": at} for key in new])
    remove(db, schema.records, [{"owner": _OWNER, "key": f"{name}/{key}"} for key in old])
