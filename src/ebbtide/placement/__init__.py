"""Decides which vreplica goes on which worker, with no I/O, clock or randomness.

Nothing here imports NumPy, so checking a file stays quick. `ebbtide.placement.planner` does.
"""

from ebbtide.placement.interface import Domain, Limits, Plugin, Role, Spread, TenantClass
from ebbtide.placement.knative import descheduler_from_config_map, scheduler_from_config_map
from ebbtide.placement.policy import Descheduler, DeschedulerPolicy, Scheduler, SchedulerPolicy
from ebbtide.placement.values import (
    Availability,
    CandidateNode,
    Cluster,
    Pending,
    PlacementPlan,
    Size,
    Tenant,
    Worker,
)

__all__ = [
    "Availability",
    "CandidateNode",
    "Cluster",
    "Descheduler",
    "DeschedulerPolicy",
    "Domain",
    "Limits",
    "Pending",
    "PlacementPlan",
    "Plugin",
    "Role",
    "Scheduler",
    "SchedulerPolicy",
    "Size",
    "Spread",
    "Tenant",
    "TenantClass",
    "Worker",
    "descheduler_from_config_map",
    "scheduler_from_config_map",
]
