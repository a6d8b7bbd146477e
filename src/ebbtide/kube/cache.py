"""The newest known state of a collection, from a stream of changes and from our own writes.

The stream (lists and watch events) is in order, but late. Replies to writes are early, but
in any order.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable

from ebbtide.kube.resources import Json

Listener = Callable[[str, Json | None, Json | None], None]
"""Gets a key, the object now there, and the last state of one that was deleted."""

_REMEMBER_REMOVED = 600.0


class Cache:
    """Owns the objects of one watch, and the versions of our writes that it has yet to deliver."""

    def __init__(self, qualified: bool, listener: Listener) -> None:
        self._qualified = qualified
        self._listener = listener
        self._objects: dict[str, Json] = {}
        self._seen = 0
        """The version that the stream has reached."""
        self._ahead: dict[str, int] = {}
        """The versions of writes that the stream has yet to reach."""
        self._removed: OrderedDict[str, float] = OrderedDict()
        """When we deleted each uid. Deletions go by uid, since their reply may have no version."""

    def key(self, namespace: str | None, name: str) -> str:
        return f"{namespace}/{name}" if self._qualified else name

    def listed(self, items: Iterable[Json], version: str) -> None:
        if _number(version) < self._seen:
            self._ahead.clear()  # The cluster was restored from a backup.
            self._removed.clear()
        self._seen = _number(version)
        self._forget_passed()
        found = {self._key(item): item for item in items if _uid(item) not in self._removed}
        for key in [key for key in self._objects if key not in found and key not in self._ahead]:
            self._drop(key)
        for key, item in found.items():
            if key not in self._ahead:
                self._put(key, item)

    def watched(self, kind: str, item: Json) -> None:
        self._seen = max(self._seen, _version(item))
        if kind == "BOOKMARK":
            self._forget_passed()
            return
        key = self._key(item)
        if _version(item) < self._ahead.get(key, 0):
            return
        self._ahead.pop(key, None)
        if kind == "DELETED":
            self._drop(key, item)
        elif _uid(item) not in self._removed:
            self._put(key, item)

    def written(self, item: Json, *, belongs: bool) -> None:
        """Applies the reply to a write. Unless it `belongs`, the object left the watched fields."""
        key, version = self._key(item), _version(item)
        # Skip a version that the stream has passed: the cache has it, or something newer.
        if version <= max(self._seen, self._ahead.get(key, 0)) or _uid(item) in self._removed:
            return
        self._ahead[key] = version
        if belongs:
            self._put(key, item)
        else:
            self._drop(key, item)

    def removed(self, key: str, uid: str, last: Json | None) -> None:
        now = time.monotonic()
        while self._removed and next(iter(self._removed.values())) < now - _REMEMBER_REMOVED:
            self._removed.popitem(last=False)
        self._removed.setdefault(uid, now)
        if key in self._objects and _uid(self._objects[key]) == uid:
            self._drop(key, last)

    def _forget_passed(self) -> None:
        self._ahead = {key: at for key, at in self._ahead.items() if at > self._seen}

    def _key(self, item: Json) -> str:
        return self.key(item["metadata"].get("namespace"), item["metadata"]["name"])

    def _put(self, key: str, item: Json) -> None:
        old = self._objects.get(key)
        if old and _uid(old) != _uid(item):
            self._drop(key)
        elif old and old["metadata"]["resourceVersion"] == item["metadata"]["resourceVersion"]:
            return
        self._objects[key] = item = slim(item)
        self._listener(key, item, None)

    def _drop(self, key: str, last: Json | None = None) -> None:
        if old := self._objects.pop(key, None):
            self._listener(key, None, slim(last) if last and _uid(last) == _uid(old) else old)


def slim(item: Json) -> Json:
    """The object without what is large and never read: managedFields, and a node's images."""
    if "images" in (status := item.get("status") or {}) and "nodeInfo" in status:
        item = {**item, "status": {**status, "images": []}}
    if "managedFields" not in item["metadata"]:
        return item
    metadata = {key: value for key, value in item["metadata"].items() if key != "managedFields"}
    return {**item, "metadata": metadata}


def _uid(item: Json) -> str:
    return str(item["metadata"].get("uid"))


def _version(item: Json) -> int:
    return _number(item["metadata"].get("resourceVersion", ""))


def _number(version: str) -> int:
    """A version as a number, or 0 for an extension server's text. Then only the stream counts."""
    return int(version) if version.isdecimal() else 0
