"""The routes under /v1. Importing a file enters its routes in the table."""

from ebbtide.server.routes import dask, history, jobs, pools, projects, tenants
from ebbtide.server.routes.table import ROUTES, Call, Route

__all__ = ["ROUTES", "Call", "Route", "dask", "history", "jobs", "pools", "projects", "tenants"]
