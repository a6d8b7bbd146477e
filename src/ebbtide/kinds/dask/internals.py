"""What the scheduler and the workers need of Dask that it does not document.

`graphs`, `planning`, `frames` and `lineage` have what programs need. List each such name in
`releases`, so that a release without it is refused at the start.
"""

# mypy: disable-error-code="no-untyped-call"

import logging
import re
import weakref
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from itertools import chain
from typing import Any

from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key
from dask.utils import funcname
from distributed import Scheduler, Worker
from distributed.core import Status, error_message
from distributed.scheduler import TaskState, WorkerState
from distributed.shuffle._core import id_from_key
from distributed.worker_state_machine import (
    GatherDepFailureEvent,
    GatherDepSuccessEvent,
    StateMachineEvent,
)

from ebbtide.kinds.dask.link import peer_name
from ebbtide.kinds.dask.marks import Mark, Marked, listed, same
from ebbtide.kinds.dask.messages import CLUSTER_CLIENT

_CLOSED = {"ebbtide-gate": 1.0}
"""A resource that no worker has. A ready task that needs it waits in `no-worker`."""
_STIMULUS = "ebbtide"
UNFETCHABLE = "ebbtide-unfetchable"
"""The topic of the event with which a worker names a result that it cannot fetch."""
_AT_WORK = (Status.running, Status.paused, Status.closing_gracefully)
_P2P = "distributed.shuffle."
_MOVERS = {
    "_operator.getitem",
    "dask.array.chunk.getitem",
    "dask.array.core.concatenate3",
    "dask.dataframe.core._concat",
    "ebbtide.kinds.dask.marks.same",
}
"""Functions with which Dask cuts and joins partitions."""


# Graphs


class _Unfusable(Task):
    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


def keep_shuffle_outputs_apart() -> None:
    """Stops this process from fusing the task that reads a P2P shuffle's output with the next.

    That task must run where the shuffle left the data, so a step fused with it would lose its
    profile. Arrays are fused in the scheduler, and sometimes in the program.
    """
    reads_shuffle = property(lambda task: any(map(id_from_key, task.dependencies)))
    Task.block_fusion = reads_shuffle  # type: ignore[assignment, method-assign]


def is_marker(task: TaskState) -> bool:
    node = task.run_spec
    if not (isinstance(node, Task) and isinstance(node.func, Marked)):
        return False
    return node.func.function is same and isinstance(node.args[0], TaskRef | Alias)


def is_alias(task: TaskState) -> bool:
    return isinstance(task.run_spec, Alias)


def is_fused(task: TaskState) -> bool:
    return isinstance(task.run_spec, Task) and task.run_spec.has_subgraph()


def marks_of(task: TaskState) -> Iterator[Mark]:
    """Yields the task's marks, which fusion may have nested at any depth."""
    waiting: list[Any] = [task.run_spec]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Task):
            waiting += (node.func, *node.args, *node.kwargs.values())
            if node.has_subgraph():
                waiting += node.args[0].values()
        elif isinstance(node, Marked):
            yield node.mark
            waiting.append(node.function)
        elif isinstance(node, partial):
            waiting += (node.func, *node.args, *node.keywords.values())


# Tasks


def make_eager(task: TaskState) -> None:
    """Makes a task return a bag's partition as a list. No other collection has lazy ones."""
    if isinstance(task.key, tuple) and isinstance(task.run_spec, Task) and not is_marker(task):
        task.run_spec = Task(task.key, listed, task.run_spec)


def close_gate(task: TaskState) -> None:
    """Holds a task back. Dask would send all ready tasks to the first worker that starts."""
    task.resource_restrictions = _CLOSED
    task.loose_restrictions = False


def asks_for_resources(task: TaskState) -> bool:
    return bool(task.resource_restrictions) and task.resource_restrictions != _CLOSED


def allowed_workers(scheduler: Scheduler, task: TaskState) -> frozenset[str] | None:
    """Returns the addresses to which a user or a shuffle has restricted the task, if any."""
    if not (task.worker_restrictions or task.host_restrictions):
        return None
    hosts = {scheduler.coerce_hostname(host) for host in task.host_restrictions or ()}
    on_hosts = (worker.address for worker in scheduler.workers.values() if worker.host in hosts)
    return frozenset((*(task.worker_restrictions or ()), *on_hosts))


def assign(scheduler: Scheduler, task: TaskState, worker: WorkerState) -> None:
    confined = task.worker_restrictions, task.host_restrictions
    task.resource_restrictions = task.host_restrictions = None
    task.worker_restrictions = {worker.address}
    try:
        scheduler.transitions({task.key: "processing"}, _STIMULUS)
    finally:
        task.worker_restrictions, task.host_restrictions = confined


def fail(scheduler: Scheduler, task: TaskState, error: Exception) -> None:
    """Fails a waiting task. Raising from a plugin would not, since Dask only logs that."""
    if task.state in ("waiting", "no-worker"):
        message = error_message(error)
        task.exception, task.exception_text = message["exception"], message["exception_text"]
        task.exception_blame = task
        cause: dict[str, Any] = {"cause": task.key} if task.state == "no-worker" else {}
        consequences, *messages = scheduler._transition(task.key, "erred", _STIMULUS, **cause)
        scheduler.send_all(*messages)
        scheduler.transitions(consequences, _STIMULUS)


def take_back(scheduler: Scheduler, task: TaskState) -> None:
    """Takes a task back from the worker that it was sent to, so that it waits again."""
    scheduler.transitions({task.key: "released"}, _STIMULUS)


def compute_time(task: TaskState) -> float | None:
    """The mean time of tasks with this name. Dask forgets it once one runs twice as long."""
    return task.prefix.duration_average if task.prefix.duration_average >= 0 else None


def only_moves_data(task: TaskState) -> bool:
    names = () if is_marker(task) else _functions(task)
    return all(name.startswith(_P2P) or name in _MOVERS for name in names)


# Shuffles


def is_barrier(task: TaskState) -> bool:
    return id_from_key(task.key) is not None


def barrier_of(task: TaskState) -> TaskState | None:
    """Returns the barrier of the shuffle that the task reads, or else feeds."""
    return next(filter(is_barrier, chain([task], task.dependencies)), None) or fed_barrier(task)


def fed_barrier(task: TaskState) -> TaskState | None:
    """Returns the barrier of the shuffle that the task feeds, even if it reads another."""
    # A transfer that has been fused leaves an alias between itself and the barrier.
    aliases = (each for each in task.dependents if isinstance(each.run_spec, Alias))
    beyond = (each for alias in aliases for each in alias.dependents)
    return next(filter(is_barrier, chain(task.dependents, beyond)), None)


def is_shuffle_task(task: TaskState) -> bool:
    """Whether the task is purely a shuffle's own, with no step of the user's fused into it."""
    if isinstance(task.run_spec, Alias):
        return any(map(is_barrier, task.dependents))
    return any(name.startswith(_P2P) for name in _functions(task)) and only_moves_data(task)


def _functions(task: TaskState) -> list[str]:
    node = task.run_spec
    parts = node.args[0].values() if isinstance(node, Task) and node.has_subgraph() else [node]
    functions = (part.func for part in parts if isinstance(part, Task))
    return [f"{getattr(each, '__module__', '')}.{funcname(each)}" for each in functions]


def steer(barrier: TaskState, workers: set[str]) -> None:
    """Restricts a shuffle's outputs to these workers. Dask would use those of every profile."""
    barrier.worker_restrictions = workers


def participants(scheduler: Scheduler, barrier: TaskState) -> Collection[str]:
    """Returns a shuffle's workers. If one leaves, its buffers are lost and the shuffle restarts."""
    shuffles: Any = scheduler.plugins["shuffle"]
    shuffle = shuffles.active_shuffles.get(id_from_key(barrier.key))
    return shuffle.participating_workers if shuffle else ()


# Workers


class PoolWorker(Worker):
    """Tells the scheduler of a result that it cannot fetch, as when that cannot be pickled.

    Dask's own worker would tell nobody, and give up on the whole batch. Every task that needs one
    of those results would then wait for ever.
    """

    async def gather_dep(
        self, worker: str, to_gather: Collection[Key], total_nbytes: int, *, stimulus_id: str
    ) -> StateMachineEvent:
        gather = partial(super().gather_dep, worker, stimulus_id=stimulus_id)

        async def fetch(keys: Collection[Key], nbytes: int) -> StateMachineEvent:
            outcome = await gather(keys, nbytes)
            if isinstance(outcome, GatherDepFailureEvent):
                # Dask returned the connection to its pool mid-exchange, which would fail the next
                # fetch.
                for connection in self.rpc.available[worker]:
                    connection.abort()
            return outcome

        outcome = await fetch(to_gather, total_nbytes)
        if not isinstance(outcome, GatherDepFailureEvent) or self.status not in _AT_WORK:
            return outcome
        data: dict[Key, object] = {}
        for key in to_gather:
            alone = await fetch([key], 0)
            if isinstance(alone, GatherDepSuccessEvent):
                data |= alone.data
            elif isinstance(alone, GatherDepFailureEvent) and self.status in _AT_WORK:
                # The exception text is a repr, in which a traceback may follow the first line.
                cause = re.sub(r"\\n.*(..)", r"\1", alone.exception_text)[:200]
                self.log_event(UNFETCHABLE, {"key": key, "cause": cause, "reader": self.address})
        # Dask asks again for the keys that are left out, unless the scheduler says to stop.
        return GatherDepSuccessEvent(
            worker=worker, total_nbytes=total_nbytes, data=data, stimulus_id=outcome.stimulus_id
        )


def ignore_lost_heartbeats() -> None:
    """Closing cuts off a heartbeat that is under way, which Dask would log with a traceback."""
    logging.getLogger(Worker.__module__).addFilter(
        lambda record: not str(record.msg).startswith("Failed to communicate with scheduler")
    )


def stop_fetching(scheduler: Scheduler, result: TaskState, worker: WorkerState) -> None:
    """Call `take_back` first, for the worker's tasks that need the result."""
    message = {"op": "free-keys", "keys": [result.key], "stimulus_id": _STIMULUS}
    scheduler.worker_send(worker.address, message)


def set_retiring(scheduler: Scheduler, worker: WorkerState, retiring: bool) -> None:
    """Dask gives a retiring worker no data.

    `retire_workers` cannot be undone, would not wait for tasks, and may pick a dearer recipient.
    """
    status = Status.closing_gracefully if retiring else Status.running
    scheduler.handle_worker_status_change(status, worker, _STIMULUS)
    message = {"op": "worker-status-change", "status": status.name, "stimulus_id": _STIMULUS}
    scheduler.worker_send(worker.address, message)


def copy_results(scheduler: Scheduler, tasks: list[TaskState], worker: WorkerState) -> None:
    keys = [task.key for task in tasks]
    scheduler.request_acquire_replicas(worker.address, keys, stimulus_id=_STIMULUS)


def drop_results(scheduler: Scheduler, tasks: list[TaskState], worker: WorkerState) -> None:
    keys = [task.key for task in tasks]
    scheduler.request_remove_replicas(worker.address, keys, stimulus_id=_STIMULUS)


def result_bytes(scheduler: Scheduler) -> int:
    """Returns the total size of the results, counting each once however many copies it has."""
    copies = (t.get_nbytes() * (len(t.who_has or ()) - 1) for t in scheduler.replicated_tasks)
    return sum(worker.nbytes for worker in scheduler.workers.values()) - sum(copies)


def programs(scheduler: Scheduler) -> list[str]:
    """Returns the users' clients, oldest first, without those of Dask, tasks and `Cluster`."""
    others = ("fire-", "Client-worker-", f"Client-{CLUSTER_CLIENT}-")
    return [name for name in scheduler.clients if not name.startswith(others)]


def warn(scheduler: Scheduler, text: str) -> None:
    """Makes every client raise this text as a Python warning."""
    scheduler.log_event("warn", f"ebbtide: {text}")


def serve(scheduler: Scheduler, operation: str, handler: Callable[..., Awaitable[Any]]) -> None:
    scheduler.handlers[operation] = handler


def refuse_peers(scheduler: Scheduler) -> Callable[[Collection[str]], None]:
    """Returns a function that cuts off, and keeps out, peers by the names in their certificates.

    Call this before the scheduler listens.
    """
    refused: set[str] = set()
    comms: weakref.WeakSet[Any] = weakref.WeakSet()
    handle = scheduler.handle_comm

    def cut_off(comm: Any) -> None:
        if refused and not comm.closed() and peer_name(comm.stream.socket) in refused:
            comm.stream.close()

    def handle_unless_refused(comm: Any) -> Any:
        comms.add(comm)
        cut_off(comm)
        return handle(comm)

    def refuse(names: Collection[str]) -> None:
        if new := set(names) - refused:
            refused.update(new)
            for comm in list(comms):
                cut_off(comm)

    scheduler.handle_comm = handle_unless_refused  # type: ignore[method-assign]
    return refuse


def on_restart(scheduler: Scheduler, handler: Callable[..., Awaitable[None]]) -> None:
    """The handler restarts the workers, once `Client.restart` has released every task."""
    scheduler.restart_workers = handler  # type: ignore[assignment, method-assign]


def running_keys(worker: Worker) -> tuple[set[Key], set[Key]]:
    """Returns the keys of the tasks with a pool thread, and of seceded tasks. Safe in any thread.

    A cancelled task is among them until its thread ends, although plugins hear that it is gone.
    """
    state = worker.state
    return {t.key for t in state.executing.copy()}, {t.key for t in state.long_running.copy()}
