"""The machine's ports and devices, shared out among all local workers."""

import random
from collections.abc import Callable, Mapping, Sequence

from ebbtide.backends.processes.network import PORTS, can_bind
from ebbtide.model.errors import EbbtideError

HOST = "127.0.0.1"


class Claims:
    """Owns the ports and devices that are in use, and the fleets that wait for a device."""

    def __init__(self) -> None:
        self._ports: set[int] = set()
        self._devices: set[tuple[str, str]] = set()
        self._waiting: set[Callable[[], None]] = set()

    def free_port(self) -> int:
        for port in (random.choice(PORTS) for _ in range(1000)):
            if port not in self._ports and can_bind(HOST, port):
                return port
        raise EbbtideError(f"no port between {PORTS[0]} and {PORTS[-1]} is free")

    def is_free(self, port: int) -> bool:
        # Bind as a server would, so that the last worker's closed connections do not count.
        return port not in self._ports and can_bind(HOST, port, reuse=True)

    def free_devices(self, resource: str, addresses: Sequence[str]) -> list[str]:
        return [address for address in addresses if (resource, address) not in self._devices]

    def claim(self, port: int, devices: Mapping[str, Sequence[str]]) -> None:
        self._ports.add(port)
        self._devices |= _pairs(devices)

    def release(self, port: int, devices: Mapping[str, Sequence[str]]) -> None:
        self._ports.discard(port)
        self._devices -= _pairs(devices)
        if devices:
            waiting, self._waiting = self._waiting, set()
            for wake in waiting:
                wake()

    def when_a_device_is_free(self, wake: Callable[[], None]) -> None:
        self._waiting.add(wake)


def _pairs(devices: Mapping[str, Sequence[str]]) -> set[tuple[str, str]]:
    return {(resource, address) for resource, each in devices.items() for address in each}
