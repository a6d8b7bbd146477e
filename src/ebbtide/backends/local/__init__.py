"""The `local` backend: workers are processes on the controller's machine."""

from ebbtide.model.backend import BackendSettings
from ebbtide.model.template import Template


class LocalSettings(BackendSettings):
    implementation = "ebbtide.backends.local.backend:LocalBackend"
    on_this_machine = True

    def check(self, template: Template) -> None:
        template.require_command()
