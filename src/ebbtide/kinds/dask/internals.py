"""Everything that relies on what Dask does not document. Go through it for each new version."""

# mypy: disable-error-code="no-untyped-call"

import logging
import re
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from itertools import chain
from typing import Any

import dask
from dask._task_spec import Alias, GraphNode, Task, TaskRef, convert_legacy_graph, cull
from dask.base import get_name_from_key, replace_name_in_key
from dask.core import flatten
from dask.delayed import Delayed, DelayedLeaf, delayed
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.tokenize import tokenize
from dask.typing import Key
from dask.utils import funcname, key_split
from distributed import Future, Scheduler, Worker
from distributed.core import Status, error_message
from distributed.scheduler import TaskState, WorkerState
from distributed.shuffle._core import id_from_key
from distributed.worker import WORKER_ANY_RUNNING
from distributed.worker_state_machine import (
    GatherDepFailureEvent,
    GatherDepSuccessEvent,
    StateMachineEvent,
)

from ebbtide.kinds.dask.marks import Mark, Marked, listed, same

_CLOSED = {"ebbtide-gate": 1.0}
"""A resource that no worker has. A ready task that needs it waits in `no-worker`."""
_STIMULUS = "ebbtide"
_UNFETCHABLE = "ebbtide-unfetchable"
_P2P = "distributed.shuffle."
_MOVERS = {
    "_operator.getitem",
    "dask.array.chunk.getitem",
    "dask.array.core.concatenate3",
    "dask.dataframe.core._concat",
}
"""Functions with which Dask cuts and joins partitions."""


# Graphs


class _Unfusable(Task):
    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


def marked(collection: Any, mark: Mark) -> Any:
    """A copy whose last step is nested in tasks that carry the mark.

    A marker step after it would not do: it might not fuse, and leave the real work behind.
    """
    if isinstance(collection, DelayedLeaf) and callable(collection._obj):
        function = Marked(collection._obj, mark)
        return delayed(function, pure=collection._pure, nout=collection._nout)
    if isinstance(collection, Delayed):
        return _marked_delayed(collection, mark)
    # By name, so that a program of bags need not import pandas.
    modules = (each.__module__ for each in type(collection).__mro__)
    family = next((module for module in modules if module.startswith("dask.")), "")
    if family.startswith("dask.dataframe"):
        from dask.dataframe import from_graph

        frame = collection.optimize(fuse=mark.scope == "stage")
        source = frame.__dask_graph__()
        name, graph, keys = _wrap(source, frame.__dask_keys__(), mark, same)
        graph |= _futures(source)
        return from_graph(graph, frame._meta, frame.divisions, keys, key_split(name))

    if not family.startswith(("dask.array", "dask.bag")):
        raise TypeError(f"a {type(collection).__name__} cannot take a profile; give its arrays one")
    source, keys = collection.__dask_graph__(), list(flatten(collection.__dask_keys__()))
    is_bag = family.startswith("dask.bag") and hasattr(collection, "npartitions")
    if mark.scope == "stage" and family.startswith("dask.array"):
        # Low-level fusion would merge a step with a shuffle's output task, which cannot move.
        with dask.config.set({"optimization.fuse.active": False}):
            source = collection.__dask_optimize__(source, keys)
    name, graph, _ = _wrap(source, keys, mark, listed if is_bag else same)
    rebuild, arguments = collection.__dask_postpersist__()
    layers = HighLevelGraph.from_collections(name, graph | _futures(collection.__dask_graph__()))
    return rebuild(layers, *arguments, rename={get_name_from_key(keys[0]): name})


def _marked_delayed(value: Any, mark: Mark) -> Delayed:
    """Leaves the rest of the graph as it is, because it may be called for each of many tasks."""
    key, graph = f"{key_split(value.key)}-{tokenize(value.key, mark)}", value.__dask_graph__()
    node = convert_legacy_graph({value.key: graph[value.key]}, all_keys=graph).get(value.key)
    step = node if isinstance(node, Task) and not _reads_a_shuffle(node) else TaskRef(value.key)
    last = getattr(graph, "layers", {}).get(value._layer)
    task = _Unfusable(key, Marked(same, mark), step)
    layer = MaterializedLayer({key: task}, getattr(last, "annotations", None))
    return Delayed(key, HighLevelGraph.from_collections(key, layer, [value]), value._length)


def _wrap(
    source: Any, keys: list[Key], mark: Mark, finish: Callable[[Any], Any]
) -> tuple[str, dict[Key, Any], list[Key]]:
    graph: dict[Key, Any] = cull(convert_legacy_graph(dict(source)), keys)
    for key, node in graph.items():
        if isinstance(node, Task) and _reads_a_shuffle(node):
            graph[key] = _Unfusable(key, node.func, *node.args, **node.kwargs)
    old = get_name_from_key(keys[0])
    name = f"{key_split(old)}-{tokenize(old, mark)}"
    outputs = [replace_name_in_key(key, {old: name}) for key in keys]
    function, inputs = Marked(finish, mark), set[Key]()
    for key, output in zip(keys, outputs, strict=True):
        node = graph.get(key)
        while isinstance(node, Alias) and node.target != node.key and node.target in graph:
            node = graph[node.target]
        step = node if isinstance(node, Task) and not _reads_a_shuffle(node) else TaskRef(key)
        graph[output] = _Unfusable(output, function, step)
        inputs |= graph[output].dependencies
    # The step before no longer fuses with this one, so what it returns has to travel.
    for key in inputs if finish is listed else ():
        if type(node := graph.get(key)) is Task:
            graph[key] = Task(key, listed, node)
    return name, cull(graph, outputs), outputs


def _futures(graph: Any) -> dict[Key, Future[Any]]:
    """Converting a graph drops them, and a persisted result lasts only as long as its future."""
    layers = graph.layers.values() if isinstance(graph, HighLevelGraph) else [graph]
    plain = (each for each in layers if not isinstance(each, Layer) or each.is_materialized())
    pairs = (pair for layer in plain for pair in layer.items())
    return {key: value for key, value in pairs if isinstance(value, Future) and value.key == key}


def _reads_a_shuffle(node: GraphNode) -> bool:
    return any(map(id_from_key, node.dependencies))


def marks_of(task: TaskState) -> Iterator[Mark]:
    """Fusion may have buried one at any depth."""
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
    """For a partition of a bag. Those of other collections are never iterators."""
    if isinstance(task.key, tuple) and type(task.run_spec) is Task:
        task.run_spec = Task(task.key, listed, task.run_spec)


def close_gate(task: TaskState) -> None:
    """Dask would hand all ready tasks to the first worker, and stealing does not mend that."""
    task.resource_restrictions = _CLOSED
    task.loose_restrictions = False


def asks_for_resources(task: TaskState) -> bool:
    return bool(task.resource_restrictions) and task.resource_restrictions != _CLOSED


def allowed_workers(scheduler: Scheduler, task: TaskState) -> frozenset[str] | None:
    """The addresses to which a user or a shuffle has confined it."""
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
    """An exception from a plugin would only be logged."""
    if task.state in ("waiting", "no-worker"):
        message = error_message(error)
        task.exception, task.exception_text = message["exception"], message["exception_text"]
        task.exception_blame = task
        cause: dict[str, Any] = {"cause": task.key} if task.state == "no-worker" else {}
        consequences, *messages = scheduler._transition(task.key, "erred", _STIMULUS, **cause)
        scheduler.send_all(*messages)
        scheduler.transitions(consequences, _STIMULUS)


def take_back(scheduler: Scheduler, task: TaskState) -> None:
    """From the worker that it was sent to. It then waits again."""
    scheduler.transitions({task.key: "released"}, _STIMULUS)


def compute_time(task: TaskState) -> float | None:
    """Of others with its name. Dask forgets it once one of them has run for twice as long."""
    return task.prefix.duration_average if task.prefix.duration_average >= 0 else None


def only_moves_data(task: TaskState) -> bool:
    return all(name.startswith(_P2P) or name in _MOVERS for name in _functions(task))


# Shuffles


def is_barrier(task: TaskState) -> bool:
    return id_from_key(task.key) is not None


def barrier_of(task: TaskState) -> TaskState | None:
    """That of the shuffle which the task reads, or else feeds."""
    # A transfer that has been fused leaves an alias between itself and the barrier.
    aliases = (each for each in task.dependents if isinstance(each.run_spec, Alias))
    beyond = (each for alias in aliases for each in alias.dependents)
    return next(filter(is_barrier, chain([task], task.dependencies, task.dependents, beyond)), None)


def is_shuffle_task(task: TaskState) -> bool:
    """As opposed to a user's step, even one that has been fused with a shuffle's task."""
    if isinstance(task.run_spec, Alias):
        return any(map(is_barrier, task.dependents))
    return any(name.startswith(_P2P) for name in _functions(task)) and only_moves_data(task)


def _functions(task: TaskState) -> list[str]:
    node = task.run_spec
    parts = node.args[0].values() if isinstance(node, Task) and node.has_subgraph() else [node]
    functions = (part.func for part in parts if isinstance(part, Task))
    return [f"{getattr(each, '__module__', '')}.{funcname(each)}" for each in functions]


def steer(barrier: TaskState, workers: set[str]) -> None:
    """The first transfer spreads the outputs over these, and otherwise over every profile."""
    barrier.worker_restrictions = workers


def participants(scheduler: Scheduler, barrier: TaskState) -> Collection[str]:
    """Their buffers are not results, and the shuffle starts again if one of them leaves."""
    shuffles: Any = scheduler.plugins["shuffle"]
    shuffle = shuffles.active_shuffles.get(id_from_key(barrier.key))
    return shuffle.participating_workers if shuffle else ()


# Workers


class PoolWorker(Worker):
    """Tells the scheduler of a result that it cannot fetch, as when that cannot be pickled.

    Dask's own would tell nobody, and give up on the whole batch. Every task that needs one of
    those results would then wait for ever.
    """

    async def gather_dep(
        self, worker: str, to_gather: Collection[Key], total_nbytes: int, *, stimulus_id: str
    ) -> StateMachineEvent:
        gather = partial(super().gather_dep, worker, stimulus_id=stimulus_id)

        async def fetch(keys: Collection[Key], nbytes: int) -> StateMachineEvent:
            outcome = await gather(keys, nbytes)
            if isinstance(outcome, GatherDepFailureEvent):
                # Dask has put the connection back in mid-exchange. It would fail the next fetch.
                for connection in self.rpc.available[worker]:
                    connection.abort()
            return outcome

        outcome = await fetch(to_gather, total_nbytes)
        if not isinstance(outcome, GatherDepFailureEvent) or self.status not in WORKER_ANY_RUNNING:
            return outcome
        data: dict[Key, object] = {}
        for key in to_gather:
            alone = await fetch([key], 0)
            if isinstance(alone, GatherDepSuccessEvent):
                data |= alone.data
            elif isinstance(alone, GatherDepFailureEvent) and self.status in WORKER_ANY_RUNNING:
                # A repr, in which a traceback may follow the first line.
                cause = re.sub(r"\\n.*(..)", r"\1", alone.exception_text)[:200]
                self.batched_send({"op": _UNFETCHABLE, "key": key, "cause": cause})
        # What is left out is asked for again, unless the scheduler says to stop.
        return GatherDepSuccessEvent(
            worker=worker, total_nbytes=total_nbytes, data=data, stimulus_id=outcome.stimulus_id
        )


def ignore_lost_heartbeats() -> None:
    """Closing cuts off a heartbeat that is under way, which Dask would log with a traceback."""
    logging.getLogger(Worker.__module__).addFilter(
        lambda record: not str(record.msg).startswith("Failed to communicate with scheduler")
    )


def on_unfetchable(
    scheduler: Scheduler, handler: Callable[[TaskState, WorkerState, str], None]
) -> None:
    """The handler hears why, and must `take_back` that worker's tasks that need the result."""

    def hear(key: Key, cause: str, worker: str) -> None:
        result, reader = scheduler.tasks.get(key), scheduler.workers.get(worker)
        if result and reader and result.who_has and reader not in result.who_has:
            handler(result, reader, cause)
            stop = {"op": "free-keys", "keys": [key], "stimulus_id": _STIMULUS}
            scheduler.worker_send(worker, stop)

    scheduler.stream_handlers[_UNFETCHABLE] = hear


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
    """Each counts once, however many copies it has."""
    copies = (t.get_nbytes() * (len(t.who_has or ()) - 1) for t in scheduler.replicated_tasks)
    return sum(worker.nbytes for worker in scheduler.workers.values()) - sum(copies)


def programs(scheduler: Scheduler) -> int:
    """Its clients, without Dask's own and those of tasks."""
    return sum(not name.startswith(("fire-", "Client-worker-")) for name in scheduler.clients)


def serve(scheduler: Scheduler, operation: str, handler: Callable[..., Awaitable[Any]]) -> None:
    scheduler.handlers[operation] = handler


def running_keys(worker: Worker) -> tuple[set[Key], set[Key]]:
    """Those that have a thread of the pool, and those that have seceded. Safe in any thread.

    A cancelled task is among them until its thread ends, although plugins hear that it is gone.
    """
    state = worker.state
    return {t.key for t in state.executing.copy()}, {t.key for t in state.long_running.copy()}
