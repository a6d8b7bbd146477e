"""One connection to the master: turning its reports and the waiting workers into orders."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator

from ebbtide.backends.remote.scheduler import SchedulerContext
from ebbtide.backends.yarn import nodes
from ebbtide.backends.yarn.application import YarnApplication
from ebbtide.backends.yarn.containers import YarnContainers
from ebbtide.backends.yarn.link import MasterLink
from ebbtide.backends.yarn.requests import ContainerRequest, OpenRequests
from ebbtide.backends.yarn.rest import Rest, summary
from ebbtide.backends.yarn.shapes import ContainerShape, parse_amounts
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.support.tasks import cancel_all

log = logging.getLogger(__name__)

_AUDIT_INTERVAL = 30.0
_SLOW_GRANT = 2.0
"""A request that has waited for this long is compared with the nodes."""


class MasterSession:
    """Owns a connection's tasks. The requests and containers outlast it."""

    def __init__(
        self,
        link: MasterLink,
        context: SchedulerContext,
        rest: Rest,
        application: YarnApplication,
        containers: YarnContainers,
        requests: dict[str, ContainerRequest],
    ) -> None:
        assert application.record
        self._link = link
        self._context = context.backend
        self._changed = context.changed
        self._rest = rest
        self._application = application
        self._containers = containers
        self._requests = requests
        self._open_requests = OpenRequests(
            link, application.record.reader_secret, context.backend.clock, self.wake
        )
        self._released: set[str] = set()
        self._last_error = ""
        self._orders_due = asyncio.Event()
        self._audit_due = asyncio.Event()

    def wake(self) -> None:
        """The requests have changed, or a container is to be released."""
        self._orders_due.set()

    async def run(self, is_needed: Callable[[], bool], caught_up: asyncio.Event) -> None:
        """Returns when the application is not needed. Raises `EbbtideError` if the link breaks.

        It sets `caught_up` once the master has reported the exits that no controller had seen.
        """
        self.wake()
        self._audit_due.set()
        work = (
            self._listen(is_needed, caught_up),
            self._order(),
            self._audit(),
            self._check_shapes(),
        )
        tasks = [asyncio.create_task(each) for each in work]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            await cancel_all(tasks)

    async def close(self, *, finish: bool) -> None:
        with contextlib.suppress(EbbtideError):
            if finish:
                self._context.fence()
                self._link.send("finish")
                await self._application.forget()
        await self._open_requests.close()

    async def _listen(self, is_needed: Callable[[], bool], caught_up: asyncio.Event) -> None:
        while True:
            match await self._link.receive():
                case ["granted", shape, container, node, web_address]:
                    self._granted(shape, container, node, web_address)
                case ["refused", shape, reason]:
                    self._open_requests.refused(shape)
                    reason = summary(reason.partition(", please note")[0])
                    self._refuse(shape, f"YARN refuses its container: {reason}")
                case ["exited", container, status, diagnostics, *age]:
                    self._context.fence()
                    # A master outlives an upgrade, and one of an earlier release gives no age.
                    ended_at = self._context.clock.wall() - float(age[0]) if age else None
                    self._containers.exited(container, int(status), diagnostics, ended_at)
                    self._link.send("forget", container)
                    self._released.discard(container)
                    self._changed()
                case ["nodes"]:
                    self._audit_due.set()
                case ["beat", preempted, room]:
                    caught_up.set()
                    self._link.send("beat")
                    if (free := parse_amounts(room)) != self._open_requests.room:
                        self._open_requests.room = free
                        self.wake()
                    if [id for id in preempted.split(",") if self._containers.preempted(id)]:
                        self._changed()
                    if not is_needed():
                        return

    def _granted(self, shape: str, container: str, node: str, web_address: str) -> None:
        self._context.fence()
        if request := self._open_requests.match(shape, self._requests.values()):
            del self._requests[request.name]
            self._containers.granted(request.name, container, node, web_address)
            self._open_requests.launch(request, container)
            self._changed()
        else:
            self._link.send("release", container)
        self.wake()

    def _refuse(self, shape: str, reason: str) -> None:
        for request in self._requests.values():
            if str(request.shape) == shape:
                request.refusal = reason
        self.wake()
        self._changed()

    async def _order(self) -> None:
        while await self._orders_due.wait():
            self._orders_due.clear()
            self._context.fence()
            self._open_requests.ask(self._requests.values())
            for id, record in self._containers.live().items():
                if record.is_released and id not in self._released:
                    self._released.add(id)
                    self._link.send("release", id)
            if any(request.refusal for request in self._requests.values()):
                self._changed()

    async def _audit(self) -> None:
        """Asks the ResourceManager for news that a restarted master would have missed."""
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._audit_due.wait(), _AUDIT_INTERVAL)
            self._audit_due.clear()
            with self._tolerating_errors():
                self._containers.leaving_nodes = await nodes.decommissioning(self._rest)
                if expected := list(self._containers.live()):
                    listed = await self._application.containers()
                    for lost in self._containers.compare(expected, listed):
                        self._link.send("forget", lost)
                    self._changed()
            await asyncio.sleep(1)  # In a large cluster, some node changes all the time.

    async def _check_shapes(self) -> None:
        before: set[str] = set()
        possible: set[ContainerShape] = set()
        while True:
            await asyncio.sleep(_SLOW_GRANT)
            waiting = {name for name, each in self._requests.items() if not each.refusal}
            if shapes := {self._requests[name].shape for name in before & waiting} - possible:
                with self._tolerating_errors():
                    impossible = await nodes.without_a_node(self._rest, shapes)
                    possible |= shapes - impossible
                    for shape in impossible:
                        self._refuse(str(shape), f"no node of the YARN cluster has {shape}")
            before = waiting

    @contextlib.contextmanager
    def _tolerating_errors(self) -> Iterator[None]:
        """The master can go on without the REST API, as after a Kerberos ticket has expired."""
        try:
            yield
        except EbbtideError as error:
            if self._last_error != (text := describe(error)):
                log.warning("cannot check on YARN's nodes and containers: %s", text)
            self._last_error = text
        else:
            self._last_error = ""
