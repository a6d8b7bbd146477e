"""The `rabbitmq` rule: the ready and unacknowledged messages of queues."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ebbtide.model.credentials import Referable, Reference
from ebbtide.model.flow import Flow, Totals
from ebbtide.model.plugins import Extra
from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import Flag, HeaderText, SettingError, Text
from ebbtide.model.signal import HoldProbe, Signal, SignalContext
from ebbtide.model.trigger import Trigger
from ebbtide.signals._common.amqp import AMQP, SCHEMES, Amqp, Queues, has_one_host
from ebbtide.signals._common.patterns import Pattern
from ebbtide.signals._common.server import ServerSource
from ebbtide.signals._triggers.rabbitmq import rabbitmq_keys
from ebbtide.signals.rabbitmq.api import ManagementApi, Queue, QueueStatistics
from ebbtide.signals.rabbitmq.channels import COLLECTED_WITHIN
from ebbtide.signals.rabbitmq.probe import RabbitmqProbe
from ebbtide.support.text import listing, quoted

_AMQP_IS_BLIND = (
    "AMQP shows neither the work in progress nor any count of it; give 'url' the management API's"
)


def _url(url: str) -> str:
    if has_one_host(url, (*SCHEMES, "http", "https")):
        return url
    raise ValueError(
        "is not a RabbitMQ URL; write http://USER:PASSWORD@HOST:15672/VHOST, https://..., "
        "amqp://... or amqps://..., with special characters in a password percent-encoded"
    )


class RabbitmqRule(ServerSource):
    """Reads the messages that are ready or unacknowledged in RabbitMQ."""

    keda_triggers: ClassVar[tuple[str, ...]] = ("rabbitmq",)
    needs: ClassVar[Extra | None] = AMQP
    infers_holds: ClassVar[bool] = True
    shows_flow: ClassVar[bool] = True
    safe_keys = "url vhost token queue pattern find_holds"

    url: Annotated[Text, AfterValidator(_url), Referable] = Field(repr=False)
    """This is the management API's URL, http(s)://USER:PASSWORD@HOST:15672/VHOST. With amqp(s)://,
    only the ready messages can be seen."""
    vhost: Text | None = None
    """The queues are in this vhost. The default is the one in the URL, or else `/`."""
    token: Annotated[HeaderText, Referable] | None = Field(None, repr=False)
    """This OAuth 2 token logs in, in place of a username and password."""
    queue: Queues = ()
    """The rule reads this queue, or sums a list of queues."""
    pattern: Pattern | None = None
    """The rule sums the queues that have a match for this regular expression anywhere in their
    name."""
    find_holds: Flag = True
    """A worker that has unacknowledged messages has a hold. This needs the management API."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.queue and not self.pattern:
            raise ValueError("has nothing to read; add 'queue' or 'pattern'")
        if self.token and (self.username or self.password):
            raise ValueError("has two logins; keep 'token', or 'username' and 'password'")
        if isinstance(self.url, Reference):
            return self
        scheme = urlsplit(self.url).scheme
        if self.pattern and scheme in SCHEMES:
            raise SettingError("needs the management API; start 'url' with http(s)://", "pattern")
        self._check_tls("amqps" if scheme in SCHEMES else "https")
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        return rabbitmq_keys(trigger)

    def check_flow(self) -> None:
        if isinstance(self.url, str) and urlsplit(self.url).scheme in SCHEMES:
            raise SettingError(f"cannot be used for 'target_wait': {_AMQP_IS_BLIND}", "url")

    def open(self, context: SignalContext) -> Signal:
        self.require_variables()
        return _OverAmqp(self) if urlsplit(self.url).scheme in SCHEMES else _OverHttp(self, context)

    def open_probe(self) -> HoldProbe | None:
        is_amqp = isinstance(self.url, str) and self.url.partition(":")[0].lower() in SCHEMES
        if is_amqp or not self.find_holds:
            return None
        server = self.model_dump_json(
            include={"url", "vhost", "username", "password", "token", "tls"}
        )
        return RabbitmqProbe(self, server, self.api, self.queue, self.pattern)

    def api(self) -> ManagementApi:
        self.require_variables()
        return ManagementApi(self, self.vhost, self.token)


class _OverAmqp:
    def __init__(self, rule: RabbitmqRule) -> None:
        self._rule = rule
        self._amqp = Amqp(rule, vhost=rule.vhost, token=rule.token)

    async def read(self) -> Reading:
        ready = sum([(await self._amqp.depth(queue)).ready for queue in self._rule.queue])
        return Value(
            ready,
            "AMQP cannot show unacknowledged messages, so work in progress is left out; "
            "give 'url' the management API's",
            flow=Unavailable(_AMQP_IS_BLIND),
        )

    async def close(self) -> None:
        await self._amqp.close()


class _OverHttp:
    def __init__(self, rule: RabbitmqRule, context: SignalContext) -> None:
        self._rule = rule
        self._wants_flow = context.wants_flow
        self._api = rule.api()

    async def read(self) -> Reading:
        rule, api, queues = self._rule, self._api, {}
        if rule.pattern and not (queues := await api.matching(rule.pattern)):
            return Unavailable(f"no queue in {quoted(api.vhost)} matches {quoted(rule.pattern)}")
        queues |= await api.named([name for name in rule.queue if name not in queues])
        if absent := [quoted(name) for name in rule.queue if name not in queues]:
            return Unavailable(f"there is no queue {listing(absent)} in {quoted(api.vhost)}")
        flow = _flow(queues, await api.statistics(queues)) if self._wants_flow() else None
        return Value(
            sum(queue.ready + queue.unacknowledged for queue in queues.values()), flow=flow
        )

    async def close(self) -> None:
        await self._api.close()


def _flow(
    queues: Mapping[str, Queue], statistics: Mapping[str, QueueStatistics]
) -> Flow | Unavailable:
    for name, counts in statistics.items():
        if counts.pushed_without_ack and not counts.acknowledged:
            return Unavailable(
                f"the consumers of {quoted(name)} do not acknowledge messages, so RabbitMQ hands "
                "them all over at once and sees no wait; turn off their automatic acknowledgement"
            )
    return Flow(
        waiting=sum(queue.ready for queue in queues.values()),
        taken=sum(queue.unacknowledged for queue in queues.values()),
        totals={
            f"rabbitmq {name}": Totals(arrived=counts.published, finished=counts.acknowledged)
            for name, counts in statistics.items()
        },
        counts_all=bool(statistics),
        lag=0.0 if all(queue.is_live for queue in queues.values()) else COLLECTED_WITHIN,
    )
