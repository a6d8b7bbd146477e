"""Making `Client.run` reach workers that do not exist yet.

A call before a program's first task is taken as its set-up, and each later worker repeats it. Any
other call is not repeated, since it may be a clean-up that would then destroy newer work.
"""

import itertools
import pickle
from typing import Any

from distributed import Worker, WorkerPlugin
from distributed.worker import run

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.ledger import LaneLedger
from ebbtide.kinds.dask.requests import Requests

_MISSED = (
    "a worker has started since Client.run was called, and has not run that function; call it "
    "before the first task, or use Client.register_plugin, if every worker needs it"
)


class _Repeat(WorkerPlugin):
    """Repeats a `Client.run` call on a new worker, before that worker takes any task."""

    def __init__(self, call: dict[str, Any]) -> None:
        self._call = call

    async def setup(self, worker: Worker) -> None:
        reply = await run(worker, None, **self._call)  # type: ignore[no-untyped-call]
        if reply["status"] == "error":
            text = f"Client.run failed on the new worker {worker.name}: {reply['exception_text']}"
            worker.log_event("warn", f"ebbtide: {text}")


class Setups:
    """Owns the calls that new workers repeat, until the program that made them disconnects."""

    def __init__(self, ledger: LaneLedger, requests: Requests) -> None:
        self._ledger = ledger
        self._scheduler = scheduler = ledger.scheduler
        self._requests = requests
        self._numbers = itertools.count()
        self._owners: dict[str, str] = {}
        """By the name of its worker plugin, the client that each call belongs to."""
        self._at_work: set[str] = set()
        """The clients that have submitted tasks."""
        self._to_warn: set[str] = set()
        """The clients that have made a call which new workers do not repeat."""
        internals.serve(scheduler, "broadcast", self._broadcast)

    def work_arrived(self, client: str) -> None:
        self._at_work.add(client)

    def worker_joined(self) -> None:
        if self._to_warn:
            self._to_warn.clear()
            internals.warn(self._scheduler, _MISSED)

    def forget(self, client: str) -> None:
        self._at_work.discard(client)
        self._to_warn.discard(client)
        for name in [name for name, owner in self._owners.items() if owner == client]:
            self._drop(name)

    def reset(self) -> None:
        for client in {*self._at_work, *self._owners.values()}:
            self.forget(client)

    async def _broadcast(self, msg: dict[str, Any], serializers: Any = None, **options: Any) -> Any:
        scheduler = self._scheduler
        options |= {"msg": msg, "serializers": serializers}
        is_for_all = options.get("workers") is None and not options.get("hosts")
        if msg.get("op") != "run" or not is_for_all or options.get("nanny"):
            return await scheduler.broadcast(**options)
        present = [
            worker.address
            for worker in scheduler.workers.values()
            if not self._ledger.is_draining(worker) or worker.processing or worker.has_what
        ]
        async with self._requests.using(present):
            leaving = {a for a, w in scheduler.workers.items() if self._ledger.is_draining(w)}
            # Await nothing between these two lines, so that each worker gets the call exactly once.
            name = self._remember(msg)
            replies = await scheduler.broadcast(**options)
        # A reply of bytes is a failed connection, as to a worker that has just been stopped.
        replies = {a: r for a, r in replies.items() if not (a in leaving and isinstance(r, bytes))}
        if name and any(isinstance(r, bytes) or r["status"] != "OK" for r in replies.values()):
            self._drop(name)
        return replies

    def _remember(self, message: dict[str, Any]) -> str | None:
        """Returns the name of the plugin that repeats the call, if the call is a set-up."""
        # A call does not name its client. Only the newest client is assumed to be setting up.
        programs = internals.programs(self._scheduler)
        if not programs or programs[-1] in self._at_work:
            self._to_warn.update(programs)
            return None
        call = {key: message[key] for key in ("function", "args", "kwargs", "wait")}
        plugin, plugins = pickle.dumps(_Repeat(call)), self._scheduler.worker_plugins
        for same in [name for name in self._owners if plugins.get(name) == plugin]:
            self._drop(same)  # A program that polls would otherwise pile its calls up.
        name = f"ebbtide-run-{next(self._numbers)}"
        plugins[name], self._owners[name] = plugin, programs[-1]
        return name

    def _drop(self, name: str) -> None:
        self._owners.pop(name, None)
        self._scheduler.worker_plugins.pop(name, None)
