"""Which of a worker's devices each running task has."""

import threading
from collections.abc import Sequence

from dask.typing import Key
from distributed import Worker, WorkerPlugin

from ebbtide.kinds.dask import internals
from ebbtide.model.devices import ResourceInformation


class Slots(WorkerPlugin):
    """Owns which slot of devices each running task has.

    Slots are whole, since Dask's fractional resources would put three tasks on two devices.
    """

    name = "ebbtide-slots"

    def __init__(self, shares: Sequence[dict[str, ResourceInformation]]) -> None:
        self._shares = shares
        self._taken: dict[Key, int] = {}
        self._lock = threading.Lock()

    def of_current_task(self, worker: Worker) -> dict[str, ResourceInformation]:
        key = worker.get_current_task()
        with self._lock:
            if key not in self._taken:
                threaded, seceded = internals.running_keys(worker)
                self._taken = {k: n for k, n in self._taken.items() if k in threaded | seceded}
                busy = [slot for each, slot in self._taken.items() if each in threaded]
                taken = list(self._taken.values())
                # A task that has seceded lends its slot, or the task that it awaits could not run.
                self._taken[key] = min(
                    range(len(self._shares)), key=lambda slot: (slot in busy, slot in taken)
                )
            share = self._shares[self._taken[key]]
        return {name: ResourceInformation(name, [*each.addresses]) for name, each in share.items()}
