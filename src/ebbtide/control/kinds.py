"""The plugins of the installed kinds."""

from collections.abc import Callable
from typing import Any

from ebbtide.api.plugin import KindPlugin, PluginContext, installed_plugins, load_plugin
from ebbtide.model.kind import Kind, KindContext, PoolSpec


class Kinds:
    """Owns one object of each plugin. Kinds that name the same plugin share that object."""

    def __init__(self, context_for: Callable[[str], PluginContext[Any]]) -> None:
        classes = installed_plugins()
        names = {plugin: name for name, plugin in classes.items()}
        objects = {plugin: plugin(context_for(name)) for plugin, name in names.items()}
        self.all: list[KindPlugin[Any]] = list(objects.values())
        self.plugins = {name: objects[plugin] for name, plugin in classes.items()}

    def open(self, spec: PoolSpec, context: KindContext) -> Kind:
        if spec.settings.plugin and spec.kind not in self.plugins:
            load_plugin(spec.settings.plugin)  # This raises the reason why it is missing.
        return self.plugins.get(spec.kind, spec.settings).open(context)
