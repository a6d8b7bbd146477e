"""Giving a dataframe a profile without changing what it computes.

Dask plans a whole query at once, and the plan decides how rows are partitioned, aligned and
ordered. So the optimiser never sees a profile. It plans the query without them, `lineage` follows
the steps that had one, and markers go into the finished plan.
"""

# mypy: disable-error-code="no-untyped-call, misc"

from collections import UserDict, defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

from dask import Expr as AnyExpr  # type: ignore[attr-defined]
from dask.dataframe.dask_expr._expr import ArrowStringConversion, Blockwise, Expr, Fused, Partitions
from dask.dataframe.dask_expr._quantiles import RepartitionQuantiles
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from ebbtide.kinds.dask import lineage, markers
from ebbtide.kinds.dask.lineage import Lineage, Tag
from ebbtide.kinds.dask.marks import Mark, same


def marked(collection: Any, mark: Mark) -> Any:
    step = collection.expr
    if isinstance(step, ArrowStringConversion):  # Dask adds this after the step that reads data.
        return type(collection)(ArrowStringConversion(Profiled(step.frame, *mark)))
    return type(collection)(Profiled(step, *mark))


class _Identity(Expr):
    """A node with the same partitions as its input."""

    @cached_property
    def _name(self) -> str:
        return f"{markers.NAME}-{self.deterministic_token}"

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta

    def _divisions(self) -> Any:
        return self.frame.divisions

    @property
    def npartitions(self) -> Any:
        return self.frame.npartitions

    @cached_property
    def unique_partition_mapping_columns_from_shuffle(self) -> Any:
        return self.frame.unique_partition_mapping_columns_from_shuffle


class Profiled(_Identity, Blockwise):
    """A profile in the user's query. It is blockwise, so Dask knows that rows stay aligned."""

    _parameters = ["frame", "profile", "scope"]  # noqa: RUF012

    def _lower(self) -> Any:
        """Dask gets here only when it makes a graph without optimising it."""
        return _Marker(*self.operands)

    def __dask_graph__(self) -> Any:
        """Builds the graph on first use. Older Dask calls this before the inputs have tasks."""
        return _LazyGraph(super().__dask_graph__)


class _LazyGraph(UserDict[Key, Any]):
    def __init__(self, make: Callable[[], dict[Key, Any]]) -> None:
        self._make = make

    @cached_property
    def data(self) -> dict[Key, Any]:  # type: ignore[override]
        return self._make()


class _Fence(_Identity):
    """A node of the finished plan across which Dask fuses nothing."""

    _parameters = ["frame"]  # noqa: RUF012

    def _task(self, key: Key, index: int) -> Task:
        return markers.unfusable(key, same, TaskRef((self.frame._name, index)))

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        if isinstance(parent, Partitions):
            return type(self)(Partitions(self.frame, parent.partitions), *self.operands[1:])
        return None


class _Marker(_Fence):
    """The profile in the finished plan."""

    _parameters = ["frame", "profile", "scope"]  # noqa: RUF012

    def _task(self, key: Key, index: int) -> Task:
        return markers.marker(key, (self.frame._name, index), Mark(self.profile, self.scope))


def planned(query: Any, optimize: Callable[[Any], Any]) -> Any:
    """Returns the plan that `optimize` makes of the query without its profiles, with markers."""
    query = _with_fixed_seeds(query)
    # Planning a sort computes a sample of its input, which must run under the profiles too.
    outer = lineage.current.get()
    if not (outer or any(isinstance(node, Profiled) for node in query.walk())):
        return optimize(query)
    steps = Lineage(dict(outer.tags) if outer else {})
    bare = _without_profiles(query, steps)
    _tag_code_in_stages(bare, steps)
    token = lineage.current.set(steps)
    try:
        plan = optimize(bare)
    finally:
        lineage.current.reset(token)
    return _with_markers(plan, steps)


def _with_fixed_seeds(query: Any) -> Any:
    """Gives one seed to the samples from which sorts choose their partitions.

    Dask would derive it from the name of the sort's input. A profile changes that name for good if
    it is on a function, or on what was persisted or converted, and equal keys would then move.
    """
    for sample in [node for node in query.walk() if isinstance(node, RepartitionQuantiles)]:
        if sample.random_state is None:
            query = query.substitute(sample, sample.substitute_parameters({"random_state": 0}))
    return query


def _without_profiles(query: Any, steps: Lineage) -> Any:
    """Returns the query as the user would have written it without profiles, and tags its steps."""
    nodes = _inputs_first(query)
    bare: dict[str, Any] = {}
    versions = defaultdict(list)  # By a bare node's name, the nodes of the query that become it.
    readers = defaultdict(list)
    for node in nodes:
        is_profile = isinstance(node, Profiled)
        step = bare[node.frame._name] if is_profile else _rebuilt(node, lambda x: bare[x._name])
        bare[node._name] = step
        versions[step._name].append(node)
        for each in () if is_profile else _inputs(node):
            readers[each._name].append(node)

    given: defaultdict[str, set[Mark]] = defaultdict(set)
    for same_step in versions.values():
        for node in same_step:
            if isinstance(node, Profiled):
                given[node._name] |= {*given[node.frame._name], Mark(node.profile, node.scope)}
        used = [node for node in same_step if readers[node._name] or node is query]
        marks = set().union(*(given[node._name] for node in used))
        if any(given[node._name] != marks for node in used):
            # The step runs once, under one profile. Each copy's stage goes on in its own readers.
            for node in used:
                for reader in (x for x in readers[node._name] if _is_one_to_one(x, node)):
                    given[reader._name] |= {m for m in given[node._name] if m.scope == "stage"}
            marks = {min(marks, key=lambda m: (m.scope != "step", m))._replace(scope="step")}
        steps.add(bare[same_step[0]._name], frozenset(map(Tag, marks)))
    return bare[query._name]


def _tag_code_in_stages(query: Any, steps: Lineage) -> None:
    """Dask may move a filter to before a shuffle, and its function must keep the profile there."""
    nodes = _inputs_first(query)
    stages = _stage_profiles(nodes, steps)
    for node in filter(lineage.functions, nodes):
        tags = (Tag(Mark(profile, "step"), is_dormant=True) for profile in stages[node._name])
        steps.add(node, frozenset(tags))


def _stage_profiles(nodes: list[Any], steps: Lineage) -> dict[str, set[str]]:
    """By a node's name, the profiles of its stage. `nodes` has inputs before their readers."""
    stages: dict[str, set[str]] = {}
    readers = defaultdict(list)
    for node in nodes:
        stages[node._name] = {t.mark.profile for t in steps.of(node) if t.mark.scope == "stage"}
        for each in _inputs(node):
            readers[each._name].append(node)
            if _is_one_to_one(node, each):
                stages[node._name] |= stages[each._name]
    for node in reversed(nodes):
        later = [stages[x._name] if _is_one_to_one(x, node) else set() for x in readers[node._name]]
        if later and not stages[node._name]:
            stages[node._name] = set.intersection(*later)
    return stages


def _with_markers(plan: Any, steps: Lineage) -> Any:
    nodes = _inputs_first(plan)
    stages = _stage_profiles(nodes, steps)
    done: dict[str, Any] = {}
    for node in nodes:
        marks = [tag.mark for tag in steps.of(node) if not tag.is_dormant]
        if all(mark.scope == "stage" for mark in marks):
            dormant = (tag.mark for tag in steps.of(node) if tag.is_dormant)
            marks += [mark for mark in dormant if mark.profile not in stages[node._name]]
        # A step's own marker comes first, since a marker stands for the task that it reads.
        marks.sort(key=lambda mark: (mark.scope != "step", mark))
        new = _rebuilt(node, lambda each: done[each._name])
        if marks and marks[0].scope == "step" and isinstance(node, Blockwise):
            new = _rebuilt(new, _Fence)
        if "_mem_usage" in vars(node):
            # A repartition by size has measured its input. The scheduler must not do so again.
            vars(new)["_mem_usage"] = node._mem_usage
        for mark in marks:
            new = _Marker(new, *mark)
        done[node._name] = new
    return done[plan._name]


def _is_one_to_one(reader: Any, source: Any) -> bool:
    """Counting partitions would not do, since that can make Dask compute a sample."""
    return isinstance(reader, Blockwise) and (source.ndim > 0 or reader.ndim == 0)


def _inputs(node: Any) -> list[Any]:
    """A node that is fused already refers to its inputs by name, so they cannot be changed."""
    return [] if isinstance(node, Fused) else list(node.dependencies())


def _rebuilt(node: Any, change: Callable[[Any], Any]) -> Any:
    """The node with each of its inputs changed."""
    new = {each._name: change(each) for each in _inputs(node)}
    if all(name == each._name for name, each in new.items()):
        return node
    operands = (new.get(x._name, x) if isinstance(x, AnyExpr) else x for x in node.operands)
    return type(node)(*operands)


def _inputs_first(root: Any) -> list[Any]:
    order: dict[str, Any] = {}
    waiting = [root]
    while waiting:
        if missing := [each for each in _inputs(waiting[-1]) if each._name not in order]:
            waiting += missing
        else:
            node = waiting.pop()
            order.setdefault(node._name, node)
    return list(order.values())


lineage.watch_optimizer()
