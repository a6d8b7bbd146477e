"""Which of the worker's devices each slot has."""

import json
import os
from collections.abc import Mapping
from typing import Any


def variables_by_slot(slots: int, resources: Mapping[str, Any]) -> list[dict[str, str]]:
    """Each slot's device variables. There are fewer slots if the devices are too few."""
    shares: list[dict[str, list[str]]] = [{} for _ in range(slots)]
    for name, addresses in _addresses(resources).items():
        need = resources[name]["per_job"]
        if need is not None:
            del shares[
                len(addresses) * int(1 / need) if need < 1 else len(addresses) // int(need) :
            ]
        for slot, share in enumerate(shares):
            if need is None:
                share[name] = addresses
            elif need < 1:
                share[name] = [addresses[slot % len(addresses)]]
            else:
                share[name] = addresses[slot * int(need) : (slot + 1) * int(need)]
    return [_variables(share) for share in shares]


def _addresses(resources: Mapping[str, Any]) -> dict[str, list[str]]:
    found = json.loads(os.environ.get("EBBTIDE_RESOURCES", "{}"))
    if "gpu" in resources and "gpu" not in found:
        # A container sees only its own GPUs, numbered from 0.
        visible = [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
        found["gpu"] = visible or [str(index) for index in range(resources["gpu"]["amount"])]
    return {name: addresses for name, addresses in found.items() if name in resources}


def _variables(share: Mapping[str, list[str]]) -> dict[str, str]:
    variables = {"EBBTIDE_RESOURCES": json.dumps(share)} if share else {}
    if "gpu" in share:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(share["gpu"])
    return variables
