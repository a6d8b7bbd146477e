"""Finding the pools whose routes match a request."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Generic, TypeVar

from ebbtide.model.route import ANY, MAX_HOST, MAX_PATH, PRESENT, Route, wider_hosts, wider_paths
from ebbtide.proxy.wire import HeaderFields

T = TypeVar("T")
_Headers = frozenset[tuple[bytes, bytes]]
_PRESENT = PRESENT.encode()
_name_in = re.compile(r"\[.*\]|[^:]*").match


class Router(Generic[T]):
    """An index of routes that are not ambiguous. A lookup's cost does not grow with the number of
    hosts, paths or models.
    """

    def __init__(self, routes: Mapping[T, Route]) -> None:
        self._index: dict[str, dict[str, dict[_Headers, dict[str, T]]]] = {}
        """By host, path, headers and model. The narrowest headers come first."""
        for pool, route in sorted(routes.items(), key=lambda item: -_narrowness(item[1])):
            headers = frozenset((k.encode(), v.encode()) for k, v in route.required_headers.items())
            for host, path in product(route.hosts, route.paths):
                at_path = self._index.setdefault(host, {}).setdefault(path, {})
                at_path.setdefault(headers, {}).update(dict.fromkeys(route.models, pool))

    def match(self, host: bytes, path: str, fields: HeaderFields) -> list[Mapping[str, T]]:
        """The pools that the head allows, by model. The first map that has a model decides."""
        path, found = path[: MAX_PATH + 1], list[Mapping[str, T]]()
        for paths in self._paths_at(host):
            for prefix in (path, *wider_paths(path)):
                for headers, models in paths.get(prefix, {}).items():
                    if _has_all(fields, headers):
                        found.append(models)
                        if ANY in models:
                            return found
        return found

    def models(self, host: bytes, base: str, fields: HeaderFields) -> set[str]:
        """The models that this client can ask for at some path below `base`."""
        return {
            model
            for paths in self._paths_at(host)
            for prefix, entries in paths.items()
            if f"{base}/".startswith(f"{prefix}/") or prefix.startswith(f"{base}/")
            for headers, models in entries.items()
            if _has_all(fields, headers)
            for model in models
        } - {ANY}

    def _paths_at(self, host: bytes) -> Iterator[dict[str, dict[_Headers, dict[str, T]]]]:
        found = _name_in(host.decode("latin-1").lower())
        name = found[0].removesuffix(".")[-MAX_HOST - 1 :] if found else ANY
        return (self._index[each] for each in (name, *wider_hosts(name)) if each in self._index)


def _narrowness(route: Route) -> int:
    return sum(1 if value == PRESENT else 2 for value in route.required_headers.values())


def _has_all(fields: HeaderFields, headers: _Headers) -> bool:
    return all(
        (value := fields.get(name)) is not None and wanted in (value, _PRESENT)
        for name, wanted in headers
    )
