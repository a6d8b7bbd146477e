"""The workers that are ready, and those on their way."""

from ebbtide.model.worker import Worker, WorkerState


class WorkerTracker:
    """Tracks which of a group's workers are ready or starting, and times their starts."""

    def __init__(self) -> None:
        self.ready: set[str] = set()
        self.starting: dict[str, float] = {}
        """When each starting worker was launched, the earliest first."""
        self.adopted = 0
        """How many workers were already at work when they were first seen."""
        self._known: set[str] = set()
        self._new: set[str] = set()

    @property
    def size(self) -> int:
        return len(self.ready) + len(self.starting)

    def observe(self, worker: Worker, now: float, watching_since: float) -> float | None:
        """Returns how long the worker took to start, if it has just done so."""
        uid, state, launched = worker.instance.uid, worker.state, worker.instance.started_at
        # A worker that is adopted, or was ready before, says nothing of how long a start takes.
        if uid not in self._known:
            if state is WorkerState.STARTING or launched >= watching_since:
                self._new.add(uid)
            elif state is WorkerState.READY:
                self.adopted += 1
        self._known.add(uid)
        if state is WorkerState.STARTING:
            self.ready.discard(uid)
            self.starting.setdefault(uid, launched)
            return None
        self.starting.pop(uid, None)
        is_new = uid in self._new
        self._new.discard(uid)
        if state is WorkerState.READY:
            self.ready.add(uid)
            return max(now - launched, 0.0) if is_new else None
        self.ready.discard(uid)
        if state is not WorkerState.DRAINING:
            self._known.discard(uid)
        return None
