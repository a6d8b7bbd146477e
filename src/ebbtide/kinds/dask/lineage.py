"""Following the steps that have a profile while Dask rewrites a dataframe query.

The optimiser replaces nodes all the time, and keeps no record of which came from which. This
module watches it and changes none of its choices.
"""

# mypy: disable-error-code="no-untyped-call"

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from dask import Expr  # type: ignore[attr-defined]
from dask.dataframe.dask_expr._expr import Blockwise, Head, Tail

from ebbtide.kinds.dask.marks import Mark


class Tag(NamedTuple):
    mark: Mark
    is_dormant: bool = False
    """A dormant tag marks user code in a stage, and applies if Dask moves the code out of it."""

    def as_step(self) -> "Tag":
        return self._replace(mark=self.mark._replace(scope="step"))


class Lineage:
    """Owns the tags of one query's nodes, under every name that those nodes have had.

    It keeps only names. Dask refers to a node's readers weakly, so keeping a discarded node alive
    would change what the optimiser does.
    """

    def __init__(self, tags: dict[str, frozenset[Tag]]) -> None:
        self.tags = tags
        self.rewriting: list[Any] = []
        """The nodes being simplified, from the root down. Once Dask's rules have been applied to
        one, the name of the outcome takes its place."""

    def of(self, node: Any) -> frozenset[Tag]:
        return self.tags.get(node._name, frozenset())

    def add(self, node: Any, tags: frozenset[Tag]) -> None:
        if tags and isinstance(node, Expr):
            self.tags[node._name] = self.of(node) | tags

    def replace(self, old: Any, new: Any) -> None:
        """Records that `new` has the same value as `old`."""
        self.add(new, self.of(old))

    def follow_rule(self, old: Any, new: Any) -> None:
        """Finds the tagged inputs of `old` in `new`, which one of Dask's rules has made of it."""
        if not isinstance(new, Expr) or new._name == old._name:
            return
        inputs = list(_near(old, depth=3))[1:]
        if not any(map(self.of, inputs)):
            return
        before, after = {each._name for each in inputs}, list(_near(new, depth=6))
        kept = {each._name for each in after}
        for lost in (each for each in inputs if self.of(each) and each._name not in kept):
            heirs = [each for each in after if each._name not in before and _is_like(lost, each)]
            if heirs:
                heir = max(heirs, key=lambda heir: _shared_operands(lost, heir))
                # An heir that was made by substitution has its tags already.
                moved = self.of(heir)
                self.add(heir, frozenset(t for t in self.of(lost) if t.as_step() not in moved))
            elif isinstance(old, Blockwise | Head | Tail):
                # The step is not needed, but the rest of its stage still has the profile.
                stage = (tag for tag in self.of(lost) if tag.mark.scope == "stage")
                self.add(new, frozenset(stage))


current: ContextVar[Lineage | None] = ContextVar("lineage", default=None)
"""The lineage of the query that this thread is optimising, if the query has a profile."""


def functions(node: Any) -> list[Any]:
    """The user's code in a node."""
    return [each for each in node.operands if callable(each) and not isinstance(each, Expr | type)]


def _near(node: Any, depth: int) -> Iterator[Any]:
    """A rule changes only the few levels below the node that it applies to."""
    level = {node._name: node}
    for _ in range(depth + 1):
        yield from level.values()
        level = {each._name: each for one in level.values() for each in one.dependencies()}


def _is_like(old: Any, new: Any) -> bool:
    return type(old) is type(new) and functions(old) == functions(new)


def _shared_operands(old: Any, new: Any) -> int:
    return sum(one is other for one, other in zip(old.operands, new.operands, strict=False))


def _watch_replacing(method: Callable[..., Any]) -> Callable[..., Any]:
    def watched(node: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(node, *args, **kwargs)
        if lineage := current.get():
            lineage.replace(node, result)
        return result

    return watched


def _watch_simplifying(method: Callable[..., Any]) -> Callable[..., Any]:
    def watched(node: Any, dependents: Any, simplified: dict[str, Any]) -> Any:
        if not (lineage := current.get()):
            return method(node, dependents, simplified)
        rewriting = lineage.rewriting
        if rewriting and not isinstance(rewriting[-1], str):
            # Dask has applied its rules to this node's reader, and listed the outcome last.
            outcome = dependents[node._name][-1]()
            lineage.follow_rule(rewriting[-1], outcome)
            rewriting[-1] = outcome._name
        rewriting.append(node._name if node._name in simplified else node)
        result = method(node, dependents, simplified)
        if isinstance(name := rewriting.pop(), str):
            lineage.add(result, lineage.tags.get(name, frozenset()))
        else:  # The outcome has no inputs.
            lineage.follow_rule(node, result)
        lineage.replace(node, result)
        return result

    return watched


def _watch_substituting(method: Callable[..., Any]) -> Callable[..., Any]:
    def watched(node: Any, old: Any, new: Any, _seen: set[str]) -> Any:
        result = method(node, old, new, _seen)
        if not (lineage := current.get()) or result._name == node._name:
            return result
        # Dask makes a filter's condition read a step's input, to run the filter before that step.
        is_bypass = isinstance(old, Expr) and bool(old.dependencies())
        if is_bypass and node._name == old._name:
            return result
        tags = lineage.of(node)
        if is_bypass and not isinstance(old, Blockwise):
            # The node has left its stage, and must not give its profile to the one it has joined.
            tags = frozenset(tag.as_step() for tag in tags)
        lineage.add(result, tags)
        return result

    return watched


def watch_optimizer() -> None:
    """Wraps Dask's optimiser, which has no hooks. Queries without a profile are unaffected."""
    for name, watch in (
        ("simplify_once", _watch_simplifying),
        ("_substitute", _watch_substituting),
        ("rewrite", _watch_replacing),
        ("lower_once", _watch_replacing),
    ):
        setattr(Expr, name, watch(getattr(Expr, name)))
