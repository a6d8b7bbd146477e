"""Whether a service's workers keep failing to start, so that requests would wait in vain."""

import re

from ebbtide.model.kind import KindContext
from ebbtide.model.worker import DEFAULT_GROUP, Worker, WorkerState

_DETAILS = re.compile(r": | \(")
"""In a cause, the text after this is the worker's or the platform's. Clients must not see it."""


class FailingStarts:
    """Owns the names of the workers that have been ready, and how the last failed one ended."""

    def __init__(self) -> None:
        self._were_ready: set[str] = set()
        self._crashed_at_work = False

    def observe(self, worker: Worker) -> None:
        if worker.state is WorkerState.READY:
            self._were_ready.add(worker.name)
        elif worker.state is WorkerState.FAILED:
            # A single request may cause such a crash, so other requests wait for a new worker.
            self._crashed_at_work = worker.name in self._were_ready
        if worker.state.has_ended:
            self._were_ready.discard(worker.name)

    def cause(self, context: KindContext) -> str | None:
        """What to tell clients. None while a start that may succeed is under way."""
        workers = context.workers(DEFAULT_GROUP).values()
        starting = [each.instance for each in workers if each.state is WorkerState.STARTING]
        if not all(instance.keeps_failing for instance in starting):
            return None
        if starting:
            cause = starting[0].problem
        else:
            cause = None if self._crashed_at_work else context.obstacle(DEFAULT_GROUP)
        return cause and f"the service's workers fail to start: {_DETAILS.split(cause)[0]}"
