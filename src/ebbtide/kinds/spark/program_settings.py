"""What a program's own Spark settings mean for its workers."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from ebbtide.kinds.spark.stages import Limits

MOVING_DATA = (
    "spark.decommission.enabled",
    "spark.storage.decommission.enabled",
    "spark.storage.decommission.shuffleBlocks.enabled",
    "spark.storage.decommission.rddBlocks.enabled",
)
"""The settings with which a decommissioned executor hands its data over."""
_IDLE_TIMEOUT = "spark.dynamicAllocation.executorIdleTimeout"
_LEAST_IDLE_TIMEOUT = 5
_UNITS = {"us": 1e-6, "ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, slots=True)
class ProgramSettings:
    properties: Mapping[str, str]

    @property
    def is_dynamic(self) -> bool:
        return self._is_on("spark.dynamicAllocation.enabled", default=False)

    @property
    def why_immovable(self) -> str | None:
        """Why the program's data cannot be moved safely."""
        for key in MOVING_DATA:
            if not self._is_on(key, default=True):
                return f"it turns {key} off"
        if self._idle_timeout < _LEAST_IDLE_TIMEOUT:
            return f"its {_IDLE_TIMEOUT} is under {_LEAST_IDLE_TIMEOUT} s"
        return None

    @property
    def safe_idle_time(self) -> float:
        """How long an executor can have been idle, and still be there when data reaches it."""
        return self._idle_timeout - min(max(self._idle_timeout / 2, 3), 20)

    @property
    def limits(self) -> Limits:
        setting = self.properties.get
        cores = float(setting("spark.cores.max", math.inf))
        if not self.is_dynamic:
            return Limits(int(setting("spark.executor.instances", 0)), cores=cores)
        return Limits(
            int(setting("spark.dynamicAllocation.minExecutors", 0)),
            float(setting("spark.dynamicAllocation.maxExecutors", math.inf)),
            cores,
            Decimal(setting("spark.dynamicAllocation.executorAllocationRatio", 1)),
        )

    @property
    def _idle_timeout(self) -> float:
        if not self.is_dynamic:
            return math.inf
        [(number, unit)] = re.findall(r"(\d+)(\w*)", self.properties.get(_IDLE_TIMEOUT, "60s"))
        return int(number) * _UNITS[unit.lower()]

    def _is_on(self, key: str, *, default: bool) -> bool:
        return self.properties.get(key, str(default)).strip().lower() == "true"
