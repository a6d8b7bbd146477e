"""Giving a collection a profile without changing what it computes.

The collection keeps its graph and its keys, and gains a layer of markers. Nothing is optimised
here. Dask must see the whole program at once, or a step that two branches share would run twice.
"""

# mypy: disable-error-code="no-untyped-call"

from collections.abc import Callable, Iterable
from typing import Any

from dask._task_spec import convert_legacy_graph
from dask.base import get_name_from_key, replace_name_in_key
from dask.core import flatten
from dask.delayed import Delayed, DelayedLeaf, delayed
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import Task
from dask.tokenize import tokenize
from dask.typing import Key

from ebbtide.kinds.dask import markers, releases
from ebbtide.kinds.dask.marks import Mark, listed, marked_function


def marked(collection: Any, mark: Mark) -> Any:
    if isinstance(collection, DelayedLeaf) and callable(collection._obj):
        function = marked_function(collection._obj, mark)
        return delayed(function, pure=collection._pure, nout=collection._nout)
    # Types are recognised by name, so that a program of bags need not import pandas.
    modules = (each.__module__ for each in type(collection).__mro__)
    family = next((module for module in modules if module.startswith("dask.")), "")
    if family.startswith("dask.dataframe"):
        releases.check_dataframes()
        from ebbtide.kinds.dask import frames

        return frames.marked(collection, mark)
    if not family.startswith(("dask.array", "dask.bag", "dask.delayed")):
        raise TypeError(f"a {type(collection).__name__} cannot take a profile; give its arrays one")

    keys = list(flatten(collection.__dask_keys__()))
    name = f"{markers.NAME}-{tokenize(keys[0], mark)}"
    if isinstance(collection, Delayed):
        graph = _with_markers(collection, name, {name: collection.key}, mark)
        return Delayed(name, graph, _length(collection))

    rename = {get_name_from_key(keys[0]): name}
    graph = _with_markers(collection, name, {replace_name_in_key(k, rename): k for k in keys}, mark)
    if mark.scope == "step" and family.startswith("dask.bag"):
        # The step before no longer fuses with this one, so what it returns has to travel.
        inputs = {each for last in graph.dependencies[name] for each in graph.dependencies[last]}
        graph = _rewritten(graph, inputs, _eager)
    rebuild, arguments = collection.__dask_postpersist__()
    return rebuild(graph, *arguments, rename=rename)


def _length(value: Delayed) -> int | None:
    """The `nout` of the call that makes the value."""
    try:
        return len(value)
    except TypeError:
        return None


def _with_markers(
    collection: Any, name: str, sources: dict[Key, Key], mark: Mark
) -> HighLevelGraph:
    tasks = {key: markers.marker(key, source, mark) for key, source in sources.items()}
    graph = HighLevelGraph.from_collections(name, tasks, [collection])
    if mark.scope == "step":
        return _rewritten(graph, graph.dependencies[name], _keep_apart)
    return graph


class _Rewritten(MaterializedLayer):
    """Owns the layer that it replaces, since a future in that layer keeps a result alive."""

    def __init__(self, original: Layer, tasks: dict[Key, Any]) -> None:
        super().__init__(tasks, original.annotations, original.collection_annotations)
        self.original = original

    def __reduce__(self) -> tuple[Any, ...]:
        return MaterializedLayer, (self.mapping, self.annotations, self.collection_annotations)


def _rewritten(
    graph: HighLevelGraph, names: Iterable[str], change: Callable[[Key, Task], Task]
) -> HighLevelGraph:
    """Changes the tasks of some layers into others that have the same keys and results."""
    layers = dict(graph.layers)
    for name in names:
        tasks = dict(layers[name])
        for key, node in convert_legacy_graph(tasks, all_keys=graph).items():
            if type(node) is Task:
                tasks[key] = change(key, node)
        layers[name] = _Rewritten(layers[name], tasks)
    return HighLevelGraph(layers, graph.dependencies)


def _keep_apart(key: Key, task: Task) -> Task:
    return markers.unfusable(key, task.func, *task.args, **task.kwargs)


def _eager(key: Key, task: Task) -> Task:
    # Dask removes a plain `list` from a task that it nests, but not this function.
    return Task(key, listed, task) if isinstance(key, tuple) else task
