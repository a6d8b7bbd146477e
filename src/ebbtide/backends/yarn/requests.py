"""The workers that wait for a container, and what one connection has asked for on their behalf."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple

from ebbtide.backends.remote.ticket import Ticket
from ebbtide.backends.yarn import submission
from ebbtide.backends.yarn.link import MasterLink, upload
from ebbtide.backends.yarn.shapes import ContainerShape
from ebbtide.backends.yarn.shipping import Parcel
from ebbtide.model.clock import Clock
from ebbtide.model.errors import NotReady, describe
from ebbtide.support.tasks import cancel_all

_OFFER_AGAIN = 3600.0
"""The master deletes a file that has not been offered for a day."""


@dataclass(slots=True)
class ContainerRequest:
    name: str
    shape: ContainerShape
    ticket: Ticket
    python: str | None
    parcels: list[Parcel]
    refusal: str | None = None
    """Why the request will never be granted."""


class _Upload(NamedTuple):
    task: asyncio.Task[None]
    began: float


class OpenRequests:
    """Owns the totals that one connection has asked for and been granted, and its uploads."""

    def __init__(
        self, link: MasterLink, reader_secret: str, clock: Clock, uploaded: Callable[[], None]
    ) -> None:
        self.link = link
        self.room: Mapping[str, int] = {}
        """What the queue could still give the application."""
        self._for_workers = link.master._replace(secret=reader_secret)
        self._clock = clock
        self._uploaded = uploaded
        self._uploads: dict[str, _Upload] = {}
        self._granted = Counter[str]()
        self._totals: dict[ContainerShape, int] = {}

    def ask(self, requests: Iterable[ContainerRequest]) -> None:
        """Asks for exactly these containers, except those whose files are being uploaded."""
        wanted = Counter(each.shape for each in requests if self._is_ready(each))
        # YARN stops at the first request that the queue has no room for. So that one is withheld
        # for a moment, or a pool that waits for GPUs would hold up every pool behind it.
        fitting = {shape for shape in wanted if shape.fits(self.room)}
        for shape in wanted.keys() - fitting:
            if any(other.rank >= shape.rank for other in fitting):
                del wanted[shape]
        for shape in wanted.keys() | self._totals.keys():
            total = self._granted[str(shape)] + wanted[shape]
            if total != self._totals.get(shape):
                self._totals[shape] = total
                self.link.send("want", shape, shape.rank, total)

    def match(self, shape: str, requests: Iterable[ContainerRequest]) -> ContainerRequest | None:
        """Counts a grant, and finds the oldest request for it. None means that it is surplus."""
        self._granted[shape] += 1
        fitting = (each for each in requests if str(each.shape) == shape)
        return next((each for each in fitting if self._has_files(each)), None)

    def refused(self, shape: str) -> None:
        """The master has dropped its total, so the same one must be sent again."""
        self._totals = {each: total for each, total in self._totals.items() if str(each) != shape}

    def launch(self, request: ContainerRequest, container: str) -> None:
        order = {
            "ticket": asdict(request.ticket),  # The bootstrap finds the order by this first key.
            "python": request.python,
            "parcels": [(each.name, each.digest, each.packing) for each in request.parcels],
            "master": self._for_workers,
        }
        command = submission.worker_command(request.name, request.python)
        self.link.send("launch", container, command, json.dumps(order))

    async def close(self) -> None:
        await cancel_all(each.task for each in self._uploads.values())
        await self.link.aclose()

    def _is_ready(self, request: ContainerRequest) -> bool:
        """Begins the request's uploads. Raises `NotReady` if the master broke one off."""
        for parcel in request.parcels if request.refusal is None else ():
            known = self._uploads.get(parcel.digest)
            if known is None or (known.task.done() and self._age(known) > _OFFER_AGAIN):
                task = asyncio.create_task(upload(self.link.master, parcel.path, parcel.digest))
                task.add_done_callback(lambda _: self._uploaded())
                self._uploads[parcel.digest] = _Upload(task, self._clock.now())
            elif known.task.done() and (error := known.task.exception()):
                if isinstance(error, NotReady):
                    raise error
                del self._uploads[parcel.digest]
                request.refusal = f"cannot ship {parcel.name}: {describe(error)}"
        return self._has_files(request)

    def _has_files(self, request: ContainerRequest) -> bool:
        uploads = (self._uploads.get(parcel.digest) for parcel in request.parcels)
        return request.refusal is None and all(
            each and each.task.done() and not each.task.exception() for each in uploads
        )

    def _age(self, upload: _Upload) -> float:
        return self._clock.now() - upload.began
