"""A profile as the amounts that YARN counts."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from ebbtide.model.profile import Profile

_DEFAULT_MEBIBYTES = 2048
_TYPES = {"gpu": "yarn.io/gpu", "fpga": "yarn.io/fpga"}


def parse_amounts(text: str) -> dict[str, int]:
    """Reads amounts as the master writes them, such as memory-mb=2048,vcores=1."""
    pairs = (pair.split("=") for pair in text.split(",") if pair)
    return {name: int(value) for name, value in pairs}


class ContainerShape(NamedTuple):
    mebibytes: int
    cores: int
    resources: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, profile: Profile | None, types: Mapping[str, str]) -> Self:
        profile = profile or Profile()
        names = {**_TYPES, **types}
        resources = profile.executor.resources.items()
        return cls(
            profile.total_memory or _DEFAULT_MEBIBYTES,
            math.ceil(profile.executor.cores or 1),
            tuple(sorted((names.get(name, name), each.amount) for name, each in resources)),
        )

    @property
    def rank(self) -> int:
        """YARN serves requests in this order. The shapes that are least likely to fit come last."""
        return min(len(self.resources), 9) * 10**8 + min(self.mebibytes, 10**7)

    def fits(self, amounts: Mapping[str, int]) -> bool:
        return all(amounts.get(name, 0) >= amount for name, amount in self._amounts())

    def __str__(self) -> str:
        return ",".join(f"{name}={amount}" for name, amount in self._amounts())

    def _amounts(self) -> list[tuple[str, int]]:
        return [("memory-mb", self.mebibytes), ("vcores", self.cores), *self.resources]
