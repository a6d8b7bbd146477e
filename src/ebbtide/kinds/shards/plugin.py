"""What the shards kind adds to the controller."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from ebbtide.api.plugin import KindPlugin
from ebbtide.api.routes import Routes
from ebbtide.kinds.shards.kind import Shards
from ebbtide.kinds.shards.routes import routes
from ebbtide.model.kind import KindContext


class ShardsPlugin(KindPlugin[Shards]):
    routes = Routes[KindPlugin[Shards]]().include(routes, lambda plugin: plugin.context)
    page_module = files(__package__) / "page.js"

    def open(self, context: KindContext) -> Shards:
        return Shards(context)

    def page_data(self, kind: Shards) -> Mapping[str, Any]:
        return {"capacity": kind.ownership.capacity}
