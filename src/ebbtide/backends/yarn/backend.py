"""The entry point of the `yarn` backend."""

from ebbtide.backends.remote.backend import RemoteBackend
from ebbtide.backends.remote.scheduler import SchedulerContext
from ebbtide.backends.yarn.scheduler import YarnScheduler
from ebbtide.backends.yarn.settings import YarnSettings


class YarnBackend(RemoteBackend[YarnSettings]):
    def open_scheduler(self, settings: YarnSettings, context: SchedulerContext) -> YarnScheduler:
        return YarnScheduler(settings, context)
