"""The routes under /v1. Importing a file enters its routes in the table."""

from ebbtide.server.routes import (
    close_up,
    dask,
    history,
    jobs,
    overview,
    pools,
    projects,
    sessions,
    tenants,
)
from ebbtide.server.routes.table import ROUTES, Call, Route

__all__ = [
    "ROUTES",
    "Call",
    "Route",
    "close_up",
    "dask",
    "history",
    "jobs",
    "overview",
    "pools",
    "projects",
    "sessions",
    "tenants",
]
