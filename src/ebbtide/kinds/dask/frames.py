"""Giving a dataframe a profile without changing what it computes.

Dask plans a whole query at once, and the plan decides how rows are partitioned, aligned and
ordered. So the profile is one more node of the query, which takes no part in those decisions.
Only when the plan is settled does it turn into marker tasks.
"""

# mypy: disable-error-code="no-untyped-call, misc"

import weakref
from collections import defaultdict
from functools import cache, cached_property
from typing import Any

from dask._collections import new_collection
from dask._task_spec import Task, TaskRef
from dask.dataframe.dask_expr._expr import (
    ArrowStringConversion,
    Blockwise,
    Expr,
    Filter,
    Fused,
    Head,
    Partitions,
    Projection,
    Tail,
)
from dask.dataframe.dask_expr._merge import HashJoinP2P
from dask.dataframe.dask_expr._shuffle import P2PShuffle, ShuffleBase
from dask.typing import Key

from ebbtide.kinds.dask import markers
from ebbtide.kinds.dask.marks import Mark, same

_Readers = defaultdict[str, list[weakref.ref[Any]]]
"""By a node's name, the nodes that read it."""


def marked(collection: Any, mark: Mark) -> Any:
    step = collection.expr
    if isinstance(step, ArrowStringConversion):  # Dask adds this after the step that reads data.
        return new_collection(ArrowStringConversion(Profiled(step.frame, *mark)))
    return new_collection(Profiled(step, *mark))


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

    def _over(self, frame: Any) -> Any:
        return type(self)(frame, *self.operands[1:])


class Profiled(_Identity, Blockwise):
    """The profile in the logical plan. It is blockwise, so Dask knows that its rows are aligned."""

    _parameters = ["frame", "profile", "scope"]  # noqa: RUF012

    def _lower(self) -> Any:
        return _Marker(*self.operands)

    def _simplify_up(self, parent: Any, dependents: _Readers) -> Any:
        """Rewrites the parent as Dask would without this node, and marks the step in the result."""
        step = self.frame
        while isinstance(step, Profiled):
            step = step.frame
        selects = self._may_pass(parent, step)
        if not (selects or isinstance(step, ShuffleBase)):
            return None
        if (result := self._rewrite_without_me(parent, dependents)) is None:
            return None
        if not selects:  # Dask has dropped a shuffle that the parent does not need.
            return result.substitute(self.frame, self)
        if isinstance(result, Projection) and type(result.frame) is type(self.frame):
            return result.substitute_parameters({"frame": self._over(result.frame)})
        return self._over(result)

    def _may_pass(self, parent: Any, step: Any) -> bool:
        """Whether the parent can go below the step, and leave the user's code in its stage."""
        if isinstance(parent, Filter):
            earlier = {each._name for each in parent.frame.walk()}
            own = (each for each in parent.predicate.walk() if each._name not in earlier)
            return not any(callable(operand) for each in own for operand in each.operands)
        if isinstance(parent, Head) and parent.operand("npartitions") != 1:
            return not isinstance(step, Blockwise)
        return isinstance(parent, Projection | Head | Tail)

    def _rewrite_without_me(self, parent: Any, dependents: _Readers) -> Any:
        bare = parent.substitute(self, self.frame)
        # This list keeps the nodes alive, since Dask refers to readers weakly.
        readers = [each.substitute(self, self.frame) for each in _readers(self, dependents)]
        readers += [each for each in _readers(self.frame, dependents) if each._name != self._name]
        dependents = dependents.copy()
        dependents[self.frame._name] = [weakref.ref(each) for each in readers]
        result = bare._simplify_down()
        for child in bare.dependencies():
            if result is None or result._name == bare._name:
                result = child._simplify_up(bare, dependents)
        return None if result is None or result._name == bare._name else result


class _Fence(_Identity):
    """A node of the physical plan across which Dask fuses nothing."""

    _parameters = ["frame"]  # noqa: RUF012

    def _task(self, key: Key, index: int) -> Task:
        return markers.unfusable(key, same, TaskRef((self.frame._name, index)))

    def _simplify_up(self, parent: Any, dependents: _Readers) -> Any:
        if isinstance(parent, Partitions):
            return self._over(Partitions(self.frame, parent.partitions))
        return None


class _Marker(_Fence):
    """The profile in the physical plan."""

    _parameters = ["frame", "profile", "scope"]  # noqa: RUF012

    def _task(self, key: Key, index: int) -> Task:
        return markers.marker(key, (self.frame._name, index), Mark(self.profile, self.scope))

    def simplify_once(self, dependents: _Readers, simplified: dict[str, Any]) -> Any:
        result = super().simplify_once(dependents, simplified)
        # Until the plan below has stopped changing, `dependents` may be out of date.
        return self._fenced(dependents) if result._name == self._name else result

    def _fenced(self, dependents: _Readers) -> Any:
        """Keeps a lone step apart from its inputs, and a stage from a shuffle's outputs."""

        @cache
        def is_mine(name: str) -> bool:
            """A node that others read cannot be changed, or it would run twice."""
            readers = {reader._name for each in dependents[name] if (reader := each()) is not None}
            return bool(readers) and all(each == self._name or is_mine(each) for each in readers)

        done: dict[str, Any] = {}

        def fence(node: Any) -> Any:
            if isinstance(node, P2PShuffle | HashJoinP2P):
                return _Fence(node)
            if not isinstance(node, Blockwise):
                return node
            return _Fence(node) if self.scope == "step" else fence_inputs(node)

        def fence_inputs(node: Any) -> Any:
            if node._name not in done:
                # A node that the user has had fused already refers to its inputs by name.
                may_change = isinstance(node, Blockwise) and not isinstance(node, Fused)
                done[node._name] = node
                if may_change and node.dependencies() and is_mine(node._name):
                    done[node._name] = type(node)(*map(fence, node.operands))
            return done[node._name]

        return self._over(fence_inputs(self.frame))


def _readers(node: Any, dependents: _Readers) -> list[Any]:
    return [reader for each in dependents[node._name] if (reader := each()) is not None]
