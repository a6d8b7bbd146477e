"""The `local` backend: workers are processes on the controller's machine."""

from ebbtide.model.backend import Backend, BackendContext, BackendSettings
from ebbtide.model.settings import SettingError
from ebbtide.model.template import Template


class LocalSettings(BackendSettings):
    imports = ("ebbtide.backends.local.backend",)
    on_this_machine = True

    @classmethod
    def open(cls, context: BackendContext) -> Backend:
        # Not at the top: checking a file needs none of it.
        from ebbtide.backends.local.backend import LocalBackend

        return LocalBackend(context)

    def check(self, template: Template) -> None:
        if template.run is None and template.module is None:
            raise SettingError("has no 'run'; add the command that starts a worker")
