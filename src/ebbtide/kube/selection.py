"""Live views of a watched collection, and finding those that a change concerns."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import TypeVar

from ebbtide.kube.resources import Json
from ebbtide.kube.selector import Selector

log = logging.getLogger(__name__)

_Label = tuple[str, str] | None
"""A label's key and value. None is a pseudo-label that every object has."""
_T = TypeVar("_T")


class Selection:
    """A live view of the objects that match a selector. They are shared, so copy before editing."""

    def __init__(
        self,
        selector: Selector,
        changed: Callable[[], None],
        keep_deleted: bool,
        release: Callable[["Selection"], None],
    ) -> None:
        self.selector = selector
        self.in_sync = False
        """Whether `items` is in sync with the cluster."""
        self.problem: str | None = None
        """Why `items` is out of sync. None while the watch is only starting."""
        self._items: dict[str, Json] = {}
        self._deleted: list[Json] = []
        self._keep_deleted = keep_deleted
        self._changed = changed
        self._release = release
        self._settled = asyncio.Event()
        self._closed = False

    @property
    def items(self) -> Mapping[str, Json]:
        """The objects by name, or namespace/name across namespaces. Any `await` may change them."""
        return self._items

    def take_deleted(self) -> list[Json]:
        """The last states of the objects deleted since the previous call."""
        deleted, self._deleted = self._deleted, []
        return deleted

    async def synced(self) -> None:
        """Waits until the selection is in sync or has a problem."""
        await self._settled.wait()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._set_state(False, "the watch is closed")
            self._release(self)

    def _set_state(self, in_sync: bool, problem: str | None) -> None:
        self.in_sync, self.problem = in_sync, problem
        if in_sync or problem:
            self._settled.set()

    def _update(self, key: str, item: Json | None, deleted: Json | None) -> bool:
        if item and self.selector.matches(item["metadata"].get("labels")):
            self._items[key] = item
            return True
        if self._items.pop(key, None) is None:
            return False
        if deleted and self._keep_deleted:
            self._deleted.append(deleted)
        return True

    def _notify(self) -> None:
        try:
            if not self._closed:
                self._changed()
        except Exception:
            # A bug in one listener must not keep the others from being notified.
            log.exception("a listener to a Kubernetes watch failed")


class Selections:
    """Owns the selections of one watch, and indexes both them and its objects by label."""

    def __init__(self) -> None:
        self._anchors: dict[Selection, list[_Label]] = {}
        """For each selection, some labels such that every matching object has one of them."""
        self._selections: dict[_Label, set[Selection]] = {}
        self._objects: dict[str, Json] = {}
        self._keys: dict[_Label, set[str]] = {}
        self._touched: set[Selection] = set()
        self._state: tuple[bool, str | None] = (False, None)

    def all(self) -> list[Selection]:
        return list(self._anchors)

    def __bool__(self) -> bool:
        return bool(self._anchors)

    def add(self, selection: Selection) -> None:
        choices: list[list[_Label]] = [
            [(each.key, value) for value in each.values]
            for each in selection.selector.requirements
            if each.operator == "In"
        ]
        # Index the selection by its rarest label, since the first may be shared by every pool.
        everything: list[_Label] = [None]
        self._anchors[selection] = anchors = min(choices or [everything], key=self._popularity)
        for label in anchors:
            self._selections.setdefault(label, set()).add(selection)
            for key in sorted(self._keys.get(label, ())):
                selection._update(key, self._objects[key], None)
        selection._set_state(*self._state)
        if any(self._state) or selection.items:
            asyncio.get_running_loop().call_soon(selection._notify)

    def remove(self, selection: Selection) -> None:
        for label in self._anchors.pop(selection):
            _discard(self._selections, label, selection)

    def update(self, key: str, item: Json | None, deleted: Json | None) -> None:
        before, after = _labels(self._objects.pop(key, None)), _labels(item)
        if item:
            self._objects[key] = item
        for label in before - after:
            _discard(self._keys, label, key)
        for label in after - before:
            self._keys.setdefault(label, set()).add(key)
        concerned = {each for label in before | after for each in self._selections.get(label, ())}
        self._touched.update(each for each in concerned if each._update(key, item, deleted))

    def set_state(self, in_sync: bool, problem: str | None) -> None:
        if (in_sync, problem) != self._state:
            self._state = (in_sync, problem)
            for selection in self._anchors:
                selection._set_state(in_sync, problem)
            self._touched.update(self._anchors)

    def notify(self) -> None:
        """Calls the listeners. This is a separate step, so that none sees half of a list."""
        touched, self._touched = self._touched, set()
        for selection in touched:
            selection._notify()

    def _popularity(self, labels: list[_Label]) -> tuple[int, int]:
        selections = sum(len(self._selections.get(label, ())) for label in labels)
        objects = sum(len(self._keys.get(label, ())) for label in labels)
        return selections, objects


def _labels(item: Json | None) -> set[_Label]:
    return {None, *(item["metadata"].get("labels") or {}).items()} if item else set()


def _discard(index: dict[_Label, set[_T]], label: _Label, member: _T) -> None:
    index[label].discard(member)
    if not index[label]:
        del index[label]
