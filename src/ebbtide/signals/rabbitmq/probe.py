"""The `rabbitmq` rule's holds: which of a pool's workers have unacknowledged messages."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property

from ebbtide.model.backend import Fleet
from ebbtide.model.signal import Activity, PolledRule
from ebbtide.model.worker import Instance
from ebbtide.signals._common.broker_probe import BrokerProbe
from ebbtide.signals.rabbitmq.api import Channel, ManagementApi
from ebbtide.signals.rabbitmq.channels import Channels


class RabbitmqProbe(BrokerProbe[list[Channel]]):
    """Owns a client of the management API, and what its polls have shown of the channels."""

    def __init__(
        self,
        rule: PolledRule,
        server: str,
        open_api: Callable[[], ManagementApi],
        names: Sequence[str],
        pattern: str | None,
    ) -> None:
        super().__init__(rule, server)
        self._open_api = open_api
        self._names = names
        self._pattern = pattern
        self._channels = Channels()

    @cached_property
    def _api(self) -> ManagementApi:
        return self._open_api()

    async def _close_clients(self) -> None:
        if "_api" in vars(self):
            await self._api.close()

    async def _ask(self) -> list[Channel]:
        return await self._api.channels()

    async def _activities(self, workers: Sequence[Instance], fleet: Fleet) -> dict[str, Activity]:
        began = time.monotonic()
        channels, own, _ = await self._look(lambda channels: channels, workers, fleet)
        # Read the queues last, since their counts are the only ones that can be current.
        queues = await self._api.matching(self._pattern) if self._pattern else {}
        queues |= await self._api.named([name for name in self._names if name not in queues])
        return self._channels.judge(channels, own, queues.values(), began, time.monotonic())
