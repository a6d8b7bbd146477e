"""A pool's workers as consumers of its queue, which is how the wait policy must see them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ebbtide.model.flow import Consumer
from ebbtide.model.kind import KindContext
from ebbtide.model.worker import DEFAULT_GROUP, Instance, Worker, WorkerState
from ebbtide.scaling.queues import Estimate, Joining, QueueLessons, WorkerCounts


class Consumers:
    """Owns which workers take tasks yet, which consumers are theirs, and stand-ins for the rest."""

    def __init__(
        self, context: KindContext, lessons: QueueLessons, notify_policy: Callable[[Worker], None]
    ) -> None:
        """`notify_policy` passes a worker's change on to the policy."""
        self.outside = 0
        """How many workers the consumers outside the pool are worth."""
        self._context = context
        self._notify_policy = notify_policy
        self._began_at = context.clock.now()
        self._joining = Joining(lessons)
        self._joined: set[str] = set()
        self._owners: dict[str, str] = {}

    def for_policy(self) -> Iterator[Worker]:
        yield from map(self._as_seen, self._context.workers(DEFAULT_GROUP).values())
        yield from (_stand_in(number, WorkerState.READY) for number in range(self.outside))

    def observe(self, worker: Worker) -> None:
        name = worker.name
        if worker.state is not WorkerState.READY:
            self._joining.since.pop(name, None)
            if worker.state is not WorkerState.DRAINING:
                self._joined.discard(name)
        elif name not in self._joined and worker.instance.started_at >= self._began_at:
            self._joining.since.setdefault(name, self._context.clock.now())
        self._notify_policy(self._as_seen(worker))

    def count(self, listed: Mapping[str, Consumer], slots: int | None) -> WorkerCounts:
        self._match(listed)
        consuming = joining = leaving = 0
        holds, are_known = [], True
        for worker in self._context.workers(DEFAULT_GROUP).values():
            tasks = self._context.occupancy(DEFAULT_GROUP, worker).tasks
            holds += [tasks] if tasks else []
            if worker.state is WorkerState.DRAINING:
                leaving += 1
            elif self._as_seen(worker).state is WorkerState.READY:
                consuming += 1
                are_known &= tasks is not None
            else:
                joining += 1
        known = holds if are_known else None
        return WorkerCounts(consuming, joining, leaving, known, slots, self._owners)

    def admit(self, counts: WorkerCounts, estimate: Estimate) -> bool:
        """Tells the policy of the workers that have begun to take tasks. True if there were any."""
        context, workers = self._context, self._context.workers(DEFAULT_GROUP)
        seen = {n: context.occupancy(DEFAULT_GROUP, workers[n]) for n in self._joining.since}
        found = None
        if any(each.is_found is not None for each in seen.values()):
            found = [name for name, each in seen.items() if each.is_found]
        names = self._joining.joined(found, counts.consuming, estimate, context.clock.now())
        self._joined.update(names)
        for name in names:
            self._notify_policy(workers[name])
        return bool(names)

    def set_outside(self, count: int) -> None:
        for number in range(min(count, self.outside), max(count, self.outside)):
            self._notify_policy(
                _stand_in(number, WorkerState.READY if number < count else WorkerState.STOPPED)
            )
        self.outside = count

    def _match(self, listed: Mapping[str, Consumer]) -> None:
        """Remembers matches, or a killed worker's entry would count as an outside consumer."""
        find, known = self._context.owner, self._owners
        self._owners = {
            name: owner
            for name, each in listed.items()
            if (owner := known.get(name) or find(DEFAULT_GROUP, each.host, each.pid))
        }

    def _as_seen(self, worker: Worker) -> Worker:
        is_joining = worker.name in self._joining.since
        return replace(worker, state=WorkerState.STARTING) if is_joining else worker


def _stand_in(number: int, state: WorkerState) -> Worker:
    """A stand-in is dated before the controller began, so that no start is timed by it."""
    name = f"outside {number}"
    return Worker(Instance(name, name, -1.0, ""), state, 0.0)
