"""A worker's devices: what a discovery script says of them, and which task gets which."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from ebbtide.model.errors import BadInput
from ebbtide.support.text import plural, quoted

if TYPE_CHECKING:
    from ebbtide.model.profile import Profile


class ResourceInformation(NamedTuple):
    name: str
    addresses: list[str]

    @classmethod
    def parse(cls, output: str) -> Self:
        """Reads what a Spark discovery script prints."""
        try:
            found = json.loads(output)
        except (ValueError, RecursionError):
            found = None
        if isinstance(found, dict) and isinstance(name := found.get("name"), str):
            addresses = found.get("addresses", [])
            if isinstance(addresses, list) and all(isinstance(a, str | int) for a in addresses):
                return cls(name, [str(address) for address in addresses])
        expected = json.dumps({"name": "gpu", "addresses": ["0"]})
        raise BadInput(f"the script printed {quoted(output.strip())}, not a line like {expected}")


def parse_addresses(name: str, output: str) -> list[str]:
    """The addresses in a script's output. An address that is printed twice counts once."""
    found = ResourceInformation.parse(output)
    if found.name != name:
        raise BadInput(f'the script\'s "name" is {quoted(found.name)}, not {name!r}')
    return list(dict.fromkeys(found.addresses))


def too_few_devices(name: str, needed: int, free: int, total: int) -> str:
    wanted = plural(needed, f"{name} device")
    return f"another worker needs {wanted}, and {free} of this machine's {total} are free"


def share_out(
    profile: Profile, devices: Mapping[str, Sequence[str]]
) -> list[dict[str, ResourceInformation]]:
    """For each of a worker's slots, the devices that the profile's task asks for."""
    slots: list[dict[str, ResourceInformation]] = [{} for _ in range(profile.tasks_per_executor)]
    for name, need in profile.task.resources.items():
        amount = profile.executor.resources[name].amount
        if len(addresses := list(devices[name][:amount])) < amount:
            wanted = plural(amount, f"{name} device")
            raise BadInput(f"the profile needs {wanted}, and this worker has {len(addresses)}")
        for index, slot in enumerate(slots):
            start, count = (index % amount, 1) if need < 1 else (index * int(need), int(need))
            slot[name] = ResourceInformation(name, addresses[start : start + count])
    return slots
