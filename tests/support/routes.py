"""The routes in the OpenAPI document."""

from ebbtide.api.routes import JsonRoute
from ebbtide.server.api import table

ROUTES = [each for each in table() if isinstance(each, JsonRoute)]
