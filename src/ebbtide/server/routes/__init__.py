"""The routes under /v1. Importing a file enters its routes in the table."""

from ebbtide.server.routes import (  # noqa: F401
    dask,
    history,
    jobs,
    page_overview,
    page_pool,
    page_sessions,
    pools,
    projects,
    tenants,
)
from ebbtide.server.routes.table import ROUTES, Call, Route

__all__ = ["ROUTES", "Call", "Route"]
