"""Amounts of the resources that all pools share."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema

from ebbtide.model.profile import Profile
from ebbtide.model.settings import FrozenDict, Settings
from ebbtide.model.units import Mebibytes, Name, parse_decimal, parse_number

Amounts = Mapping[str, Decimal]
"""Amounts by resource. Memory is in mebibytes."""

NO_BUDGET: Amounts = FrozenDict()


def _limit(value: Any) -> Decimal:
    parse_number(value)
    return abs(parse_decimal(value))


_Limit = Annotated[
    Decimal, BeforeValidator(_limit), WithJsonSchema({"type": ["number", "string"], "minimum": 0})
]


class BudgetSettings(Settings):
    """The most that all workers together may have. Other keys name the profiles' resources."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Name, _Limit] = Field(init=False)

    cores: _Limit | None = None
    """Processor cores. A worker whose profile names none counts as 1."""
    memory: Mebibytes | None = None
    """Memory, such as 256g. A worker's overhead counts."""

    def capacity(self) -> Amounts:
        return FrozenDict({name: Decimal(limit) for name, limit in self if limit is not None})


def amounts_of(profile: Profile | None) -> dict[str, Decimal]:
    """What one worker takes."""
    if profile is None:
        return {"cores": Decimal(1)}
    amounts = {name: Decimal(each.amount) for name, each in profile.executor.resources.items()}
    amounts["cores"] = profile.executor.cores or Decimal(1)
    if memory := profile.total_memory:
        amounts["memory"] = Decimal(memory)
    return amounts


def device_key(resource: str, addresses: Sequence[str]) -> str:
    """The name under which a machine's devices are divided, as if the budget listed them."""
    return f"{resource}@{','.join(sorted(addresses))}"


def resource_of(key: str) -> str:
    return key.partition("@")[0]


def is_device(key: str) -> bool:
    return "@" in key


def with_devices(amounts: Amounts, devices: Mapping[str, Sequence[str]]) -> Amounts:
    """Adds what a worker takes of its machine's devices."""
    taken = {device_key(n, each): amounts[n] for n, each in devices.items() if n in amounts}
    return {**amounts, **taken} if taken else amounts


def cost_of(amounts: Amounts, capacity: Amounts) -> dict[str, Decimal]:
    """The amounts of the resources that the budget limits."""
    return {name: amount for name, amount in amounts.items() if name in capacity}
