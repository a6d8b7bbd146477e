"""The jobs' files: taking them, giving them out, and deleting those that no job has.

An evaluator sends the manifest of a job's outputs, which ties the files to that attempt, and then
uploads the missing chunks. The commit that accepts the job's result makes those files its outputs.
Pruning the job releases them. A later sweep deletes each unused chunk's bytes before its row, so
that a crash leaves no bytes that the store has forgotten.
"""

import asyncio
import hashlib
import logging
from collections import defaultdict
from functools import partial

from pydantic_core import to_json
from sqlalchemy import Connection

from ebbtide.kinds.jobs.ledger import Ledger
from ebbtide.kinds.jobs.queries import attachments, file_sets
from ebbtide.kinds.jobs.queries.attachments import Role
from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.queries.file_sets import NewSet
from ebbtide.kinds.jobs.queries.outputs import Piece
from ebbtide.kinds.jobs.values import Attempt
from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput, NotFound, NotReady
from ebbtide.model.files import UNUSED_LIFETIME, Manifest, chunk_id, chunk_size
from ebbtide.model.team import name_in, qualified
from ebbtide.store import chunks
from ebbtide.store.chunks import NoRoom, Place
from ebbtide.store.statements import AnyRow
from ebbtide.support.waker import Waker, earliest

log = logging.getLogger(__name__)

TRANSFERS_AT_ONCE = 8
OVERDRAFT = 2
"""The outputs of jobs that are already running may take a team to this multiple of its storage."""
_RETRY_INTERVAL = 60.0


class Files:
    """Owns the places that keep the chunks, the writes under way, and the timer that sweeps."""

    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self.url = ""
        """Where new chunks go. Each stored chunk stays in the place that its row names."""
        self.turns: dict[str | None, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(TRANSFERS_AT_ONCE)
        )
        """Bounds the chunks in memory. Each team has its own, so a slow one holds up no other."""
        self._ledger = ledger
        self._database = ledger.database
        self._clock = clock
        self._places: dict[str, Place] = {"": chunks.beside(ledger.database)}
        self._writing: dict[str, asyncio.Task[None]] = {}
        self._sweeper = Waker(clock, self._sweep)
        self._will_sweep = False

    def sweep(self) -> None:
        self._sweeper.wake()

    async def close(self) -> None:
        await self._sweeper.close()
        await asyncio.gather(*self._writing.values(), return_exceptions=True)

    async def declare_input(self, team: str | None, manifest: Manifest) -> tuple[str, list[str]]:
        """Returns the id of the set, and those of the chunks that are still to be sent."""
        new = await asyncio.to_thread(_new_set, team, manifest)
        expiry = self._clock.wall() + UNUSED_LIFETIME

        def check_room(size: int) -> None:
            if team and (refusal := self._ledger.lacks_room(team, size)):
                raise BadInput(refusal)

        def declare(db: Connection, changes: Changes) -> list[str]:
            missing = file_sets.declare(db, changes, new, check_room)
            file_sets.keep_until(db, [new.key], expiry)
            return missing

        missing = await self._ledger.commit(declare)
        if not self._will_sweep:
            self._will_sweep = True
            self.sweep()
        await self._check_room(missing)
        return name_in(new.key), missing

    async def declare_output(
        self, attempt: Attempt, role: Role, manifest: Manifest
    ) -> tuple[str, list[str]]:
        """Like `declare_input`. Without room, the evaluator keeps the files and asks again."""
        team = attempt.definition.team
        new = await asyncio.to_thread(_new_set, team, manifest)

        def check_room(size: int) -> None:
            if team and (refusal := self._ledger.lacks_room(team, size // OVERDRAFT)):
                raise NoRoom(refusal)

        def declare(db: Connection, changes: Changes) -> list[str]:
            missing = file_sets.declare(db, changes, new, check_room)
            attachments.offer(db, attempt, role, new.key)
            return missing

        missing = await self._ledger.commit(declare)
        await self._check_room(missing)
        return name_in(new.key), missing

    async def write(self, team: str | None, id: str, data: bytes) -> None:
        if await asyncio.to_thread(chunk_id, data) != id:
            raise BadInput("the body is not the chunk that the path names")
        row = await self._chunk(team, id)
        if row.is_stored:
            return
        if row.name not in self._writing:
            self._writing[row.name] = task = asyncio.create_task(self._write(row, data))
            task.add_done_callback(partial(self._written, row.name))
        await asyncio.shield(self._writing[row.name])

    async def read(self, team: str | None, id: str) -> bytes:
        row = await self._chunk(team, id)
        data = await self._place(row.place).read(row.name)
        if data is not None and await asyncio.to_thread(chunk_id, data) == id:
            return data
        # Forget that the chunk was stored, so that sending the same file again mends it.
        await self._update(row, is_stored=False)
        fate = "missing from" if data is None else "damaged in"
        raise NotFound(f"a part of the files is {fate} {row.place or 'the store'}")

    async def log_at(self, team: str | None, job: int, offset: int) -> Piece | None:
        """Returns a piece of a long log from this offset on, if the log's set has it."""
        manifest = await self._database.read(partial(attachments.manifest, job=job, role=Role.LOG))
        if manifest is None:
            return None
        start = int(manifest["files"][0]["path"])
        for id in manifest["chunks"]:
            if start <= offset < start + chunk_size(id):
                return Piece(offset, (await self.read(team, id))[offset - start :])
            start += chunk_size(id)
        return None

    def _place(self, url: str) -> Place:
        if url not in self._places:
            self._places[url] = chunks.InBucket(url)
        return self._places[url]

    async def _check_room(self, missing: list[str]) -> None:
        if missing:
            await self._place(self.url).check_room(sum(map(chunk_size, missing)))

    async def _chunk(self, team: str | None, id: str) -> AnyRow:
        if row := await self._database.read(partial(file_sets.chunk, key=qualified(team, id))):
            return row
        raise NotFound("no set of files has this chunk")

    async def _update(self, row: AnyRow, **values: object) -> None:
        await self._database.run(lambda db: file_sets.update_chunk(db, row.name, **values))

    async def _write(self, row: AnyRow, data: bytes) -> None:
        # Save the place before writing there, or a crash would leave bytes that no sweep finds.
        if row.place != (url := self.url):
            await self._update(row, place=url)
        await self._place(url).write(row.name, data)
        await self._update(row, is_stored=True)

    def _written(self, name: str, task: asyncio.Task[None]) -> None:
        del self._writing[name]
        if not task.cancelled():
            task.exception()  # Mark a failure as seen, since its sender may have left.

    async def _sweep(self) -> float | None:
        self._will_sweep, again = False, None
        try:
            expiry = await self._database.read(file_sets.next_expiry)
            if expiry is not None and expiry <= (wall := self._clock.wall()):
                await self._ledger.commit(partial(file_sets.expire, now=wall))
            for url in await self._database.read(file_sets.places_with_discarded):
                again = earliest(again, await self._delete_discarded(url))
        except NotReady:
            return self._clock.now() + _RETRY_INTERVAL
        if expiry is not None and expiry > self._clock.wall():
            self._will_sweep = True
        pause = earliest(again, None if expiry is None else expiry - self._clock.wall())
        return None if pause is None else self._clock.now() + min(pause, _RETRY_INTERVAL)

    async def _delete_discarded(self, url: str) -> float:
        """Deletes some of the place's discarded chunks. Returns the pause before the next ones."""
        names = await self._database.read(partial(file_sets.discarded, place=url))
        # A write that is under way would put its bytes back after they were deleted.
        if writes := [self._writing[name] for name in names if name in self._writing]:
            await asyncio.wait(writes)
        try:
            await self._place(url).delete(names)
        except NotReady as error:
            log.warning("cannot delete files that no job has, and will try again: %s", error)
            return _RETRY_INTERVAL
        await self._database.run(partial(file_sets.forget_chunks, names=names))
        return 0.0


def _new_set(team: str | None, manifest: Manifest) -> NewSet:
    text = to_json(manifest)
    return NewSet(qualified(team, hashlib.sha256(text).hexdigest()), manifest, len(text))
