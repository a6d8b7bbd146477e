"""Turning Spark's resource requests into a profile."""

import math
from collections.abc import Mapping
from typing import Any

from ebbtide.model.profile import SPARK_NAMES, Profile

Requests = Mapping[str, Mapping[str, Any]]
"""By resource: its `amount`, and perhaps its `discoveryScript` and `vendor`."""


def profile_of(executor: Requests, task: Requests, defaults: tuple[Requests, Requests]) -> Profile:
    """Fills the gaps from the default profile's executor and task, as the master does."""
    default_executor, default_task = defaults
    sizes = {**default_executor, **executor}
    cpus = {**default_task, **task}.get("cpus", {"amount": 1})["amount"]
    shape: dict[str, Any] = {
        key: f"{amount}m"
        for key, name in SPARK_NAMES.items()
        if (amount := sizes.get(name, {}).get("amount"))
    }
    # An executor without a number of cores takes what its worker has, so the least is enough.
    shape["cores"] = sizes.get("cores", {"amount": math.ceil(cpus)})["amount"]
    shape["resources"] = {
        name: {
            "amount": each["amount"],
            "discovery_script": each.get("discoveryScript") or None,
            "vendor": each.get("vendor") or None,
        }
        for name, each in (executor or default_executor).items()
        if name not in SPARK_NAMES.values() and each["amount"]
    }
    devices = {
        name: amount if amount <= 0.5 else math.ceil(amount)
        for name, each in task.items()
        if name != "cpus" and (amount := each["amount"])
    }
    return Profile.model_validate({"executor": shape, "task": {"cpus": cpus, "resources": devices}})
