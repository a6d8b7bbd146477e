"""What signals, kinds and backends have in common, such as the connection to a cluster."""

from typing import Any, Protocol, TypeVar


class Closable(Protocol):
    async def close(self) -> None: ...


T = TypeVar("T", bound=Closable)


class Shared:
    """Owns a controller's one object of each class, made on first use and closed at its end."""

    def __init__(self) -> None:
        self._objects: dict[type, Any] = {}

    def get(self, kind: type[T]) -> T:
        if kind not in self._objects:
            self._objects[kind] = kind()
        return self.find(kind)

    def provide(self, thing: Closable) -> None:
        """Adds an object that cannot be made without arguments."""
        self._objects[type(thing)] = thing

    def find(self, kind: type[T]) -> T:
        """Returns an object that has been provided."""
        found: T = self._objects[kind]
        return found

    async def close(self) -> None:
        while self._objects:
            await self._objects.popitem()[1].close()
