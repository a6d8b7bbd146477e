"""What the converters of one import have in common."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count

from ebbtide.config.importers.building import Value, build_map, literal, text_node
from ebbtide.config.importers.objects import ImportedPool, Object, distinct
from ebbtide.config.importers.references import References
from ebbtide.config.resources import BACKEND
from ebbtide.model.address import LOOPBACK, Address
from ebbtide.model.route import Entrance, Route

_FIRST_PORT = 8080

Keys = Mapping[str, Value]


class Batch:
    """Owns the objects of all the files, which of them were read, and the names given out."""

    def __init__(self, objects: Sequence[Object], backend: str | None, as_resources: bool) -> None:
        self.objects = objects
        self.backend = backend
        self.as_resources = as_resources
        self.references = References()
        self.read: set[Object] = set()
        """The objects that became part of a pool, or that the user was warned about."""
        self._ports = count(_FIRST_PORT)
        self._routed: dict[str | None, dict[Address, dict[str, Entrance]]] = defaultdict(dict)
        self._named: dict[tuple[str, str, str], list[Object]] = defaultdict(list)
        for each in objects:
            self._named[each.group, each.kind, each.name].append(each)

    def take(self, group: str, *kinds: str) -> list[Object]:
        """Returns the valid objects of these kinds."""
        found = [each for each in self.objects if each.group == group and each.kind in kinds]
        self.read.update(found)
        return distinct(found)

    def find(self, group: str, kind: str, name: str, near: Object | None) -> Object | None:
        """Returns the one such object in the namespace of `near`, or else in any namespace."""
        found = self._named.get((group, kind, name), [])
        if near:
            exact = [each for each in found if each.namespace == near.namespace]
            found = exact or [each for each in found if each.may_share_namespace(near)]
        if len(found) != 1:
            return None
        self.read.add(found[0])
        return found[0]

    def pools(
        self, sources: Iterable[Object], read: Callable[[Object], Keys | None]
    ) -> list[ImportedPool]:
        """Makes a pool in each object's namespace, unless `read` leaves the object out."""
        pools = []
        for each in sources:
            if not each.fields().map("spec"):
                each.report("has no 'spec'; add it")
            elif keys := read(each):
                at = each.node.at
                head: Keys = {
                    "kind": keys.get("kind"),
                    "backend": self.backend or BACKEND,
                    "namespace": each.namespace and text_node(literal(each.namespace), at),
                }
                pools.append(ImportedPool(each, each.name, build_map({**head, **keys}, at)))
        return pools

    def service(self, source: Object, senders: str) -> Keys:
        """The keys that make a pool a service, on a port of the proxy that no other has."""
        port = next(self._ports)
        source.warn(
            f"becomes a service on port {port} of Ebbtide's proxy, which gives it every request "
            f"on that port; send {senders} there"
        )
        return {"kind": "service", "listen": f"{LOOPBACK}:{port}"}

    def routed_service(self, source: Object, route: Route, senders: str) -> Keys:
        """The keys that make a pool a service, on the first port whose routes allow this one."""
        # A port belongs to one team, and each namespace may be another's.
        shared = self._routed[source.namespace if self.as_resources else None]
        clashes = []
        for address, others in shared.items():
            if not (clash := Entrance(address, None, route).clash(others)):
                break
            clashes.append(clash)
        else:
            address = Address(LOOPBACK, next(self._ports))
        name = "/".join(filter(None, [source.namespace, source.name]))
        shared.setdefault(address, {})[name] = Entrance(address, None, route)
        source.warn(
            f"becomes a service on port {address.port} of Ebbtide's proxy; send {senders} there"
            + (f" (it {clashes[0]})" if clashes else "")
        )
        return {"kind": "service", "listen": str(address)}
