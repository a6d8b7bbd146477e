"""What every pool and group shares."""

from collections.abc import Callable
from dataclasses import dataclass

from ebbtide.control.arrears import Arrears
from ebbtide.control.budget import Budget
from ebbtide.control.calendar import Calendar
from ebbtide.control.quiet import Pulse
from ebbtide.control.readings import Readings
from ebbtide.model.clock import Clock
from ebbtide.model.kind import PoolSpec
from ebbtide.model.secrets import Redactor
from ebbtide.model.shared import Shared
from ebbtide.store.state import Store
from ebbtide.vault import Vault


@dataclass(frozen=True, slots=True)
class Context:
    clock: Clock
    store: Store
    readings: Readings
    pulse: Pulse
    redact: Redactor
    dry_run: bool
    serves: bool
    shared: Shared
    recall: Callable[[str], PoolSpec]
    vault: Vault
    budget: Budget
    arrears: Arrears
    calendar: Calendar
