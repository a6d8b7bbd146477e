"""What the ResourceManager says of its nodes."""

from typing import Any

from ebbtide.backends.yarn.rest import Rest, listed
from ebbtide.backends.yarn.shapes import ContainerShape


async def decommissioning(rest: Rest) -> set[str]:
    return {node["id"] for node in await _in_state(rest, "DECOMMISSIONING")}


async def without_a_node(rest: Rest, shapes: set[ContainerShape]) -> set[ContainerShape]:
    """The shapes that are too large for every node, even when it is empty.

    YARN itself compares each amount with the largest on any node. It would keep a request waiting
    for ever that needs one node's memory and another's GPUs.
    """
    sizes = [_amounts(node) for node in await _in_state(rest, "RUNNING,UNHEALTHY")]
    if not sizes or not all(sizes):
        return set()
    return {shape for shape in shapes if not any(map(shape.fits, sizes))}


async def _in_state(rest: Rest, states: str) -> list[Any]:
    return listed(await rest.manager("nodes", states=states), "nodes", "node")


def _amounts(node: Any) -> dict[str, int]:
    resources = listed(node, "totalResource", "resourceInformations", "resourceInformation")
    return {each["name"]: int(each["value"]) for each in resources}
