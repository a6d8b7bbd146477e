"""The rule types that a pool or a tenant can name."""

from ebbtide.model.cron import CronRule
from ebbtide.model.plugins import Registry
from ebbtide.model.signal import Rule

RULES = Registry[Rule]("ebbtide.signals", Rule, {"cron": CronRule})
