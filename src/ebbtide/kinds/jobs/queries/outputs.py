"""What each job's last attempt wrote.

An output that is one piece of plain text is a row of `job_outputs`. Any other is a record for each
piece, under the piece's offset.
"""

import contextlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from ebbtide.evaluator.output import pack, unpack
from ebbtide.kinds.jobs.queries.storage import length, total
from ebbtide.store.schema import job_outputs, records
from ebbtide.store.statements import put

_PIECES_AT_ONCE = 8


class Piece(NamedTuple):
    offset: int
    """How many bytes the job had written before these."""
    data: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.data)


def add_blocks(db: Connection, job: int, blocks: Sequence[Piece]) -> None:
    rows = [{"owner": _owner(job), "key": str(b.offset), "value": pack(b.data)} for b in blocks]
    put(db, records, rows)


def add_tail(db: Connection, job: int, tail: Piece) -> None:
    if tail.offset == 0 and b"\0" not in tail.data:  # PostgreSQL's text cannot have a NUL.
        with contextlib.suppress(UnicodeDecodeError):
            put(db, job_outputs, [{"id": job, "text": tail.data.decode()}])
            return
    add_blocks(db, job, [tail])


def read(db: Connection, job: int, start: int | None, live: Piece | None) -> list[Piece]:
    """A few pieces in order: those from the offset `start` on, or without one the last.

    `live` is the tail of an attempt that is running, which is not stored yet.
    """
    of_job = records.c.owner == _owner(job)
    offsets = sorted(map(int, db.scalars(select(records.c.key).where(of_job))))
    if live and offsets and live.offset <= offsets[-1]:
        live = None  # The tail has since become part of a block.
    later = [offset for offset in offsets if offset >= (start or 0)]
    chosen = later[-_PIECES_AT_ONCE:] if start is None else later[:_PIECES_AT_ONCE]
    these = records.c.key.in_([str(offset) for offset in chosen])
    rows = db.execute(select(records.c.key, records.c.value).where(of_job, these))
    pieces = sorted(Piece(int(key), unpack(value)) for key, value in rows)
    if not (offsets or live):
        text = db.scalar(select(job_outputs.c.text).where(job_outputs.c.id == job))
        live = Piece(0, (text or "").encode())
    if live and live.offset >= (start or 0) and chosen[-1:] == later[-1:]:
        pieces.append(live)
    return [piece for piece in pieces if piece.data]


def size(db: Connection, jobs: Collection[int], pieces: Sequence[Piece] | None = None) -> int:
    """The stored size of the jobs' output, or only of what is stored in these pieces' places."""
    where = [records.c.owner.in_([_owner(job) for job in jobs])]
    if pieces is not None:
        where.append(records.c.key.in_([str(piece.offset) for piece in pieces]))
    plain = total(db, length(job_outputs.c.text), job_outputs.c.id.in_(jobs))
    return plain + total(db, length(records.c.value), *where)


def forget(db: Connection, jobs: Collection[int]) -> None:
    db.execute(delete(job_outputs).where(job_outputs.c.id.in_(jobs)))
    db.execute(delete(records).where(records.c.owner.in_([_owner(job) for job in jobs])))


def _owner(job: int) -> str:
    return f"job/{job}/output"
