"""The `rabbitmq` rule: the ready and unacknowledged messages of queues."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import quote, unquote, urlsplit

from pydantic import AfterValidator, Field, model_validator

from ebbtide.model.credentials import Referable, Reference
from ebbtide.model.errors import EbbtideError
from ebbtide.model.plugins import Extra
from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import HeaderText, SettingError, Text
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.trigger import Trigger
from ebbtide.signals._amqp import AMQP, SCHEMES, Amqp, Queues, has_one_host
from ebbtide.signals._http import HttpClient
from ebbtide.signals._server import ServerSource
from ebbtide.signals._triggers.rabbitmq import rabbitmq_keys
from ebbtide.support.text import listing, quoted

MAX_QUEUES = 10_000
LIVE_QUEUES = 100
"""Live counts query every queue of the vhost, so a vhost with more is read from statistics."""
_PAGE = 500
_LONGEST_FILTER = 2000
_COUNTS = ("messages_ready", "messages_unacknowledged")
_OUT_OF_ORDER = ("down", "crashed", "stopped", "minority")


def _url(url: str) -> str:
    if has_one_host(url, (*SCHEMES, "http", "https")):
        return url
    raise ValueError(
        "is not a RabbitMQ URL; write http://USER:PASSWORD@HOST:15672/VHOST, https://..., "
        "amqp://... or amqps://..., with special characters in a password percent-encoded"
    )


def _pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        raise ValueError(r"is not a regular expression; write one such as ^mail\.") from None
    return pattern


class RabbitmqRule(ServerSource):
    """Reads the messages that are ready or unacknowledged in RabbitMQ."""

    keda_triggers: ClassVar[tuple[str, ...]] = ("rabbitmq",)
    needs: ClassVar[Extra | None] = AMQP
    safe_keys = "url vhost token queue pattern"

    url: Annotated[Text, AfterValidator(_url), Referable] = Field(repr=False)
    """The management API's URL, http(s)://USER:PASSWORD@HOST:15672/VHOST. With amqp(s)://, only
    the ready messages can be seen."""
    vhost: Text | None = None
    """Overrides the vhost in the URL."""
    token: Annotated[HeaderText, Referable] | None = Field(None, repr=False)
    """An OAuth 2 token, in place of a username and password."""
    queue: Queues = ()
    """A queue, or a list of them to sum."""
    pattern: Annotated[Text, AfterValidator(_pattern)] | None = None
    """A regular expression. The queues with a match anywhere in their name are summed."""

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

    def open(self, context: SignalContext) -> Signal:
        self.require_variables()
        return _OverAmqp(self) if urlsplit(self.url).scheme in SCHEMES else _OverHttp(self)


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
        )

    async def close(self) -> None:
        await self._amqp.close()


class _OverHttp:
    """Owns the management API's client, and knows if the vhost is small enough for live counts."""

    def __init__(self, rule: RabbitmqRule) -> None:
        self._rule = rule
        parts = urlsplit(rule.url)
        prefix, _, last = parts.path.rpartition("/")
        self._vhost = rule.vhost or unquote(last) or "/"
        self._http = HttpClient(
            parts._replace(path=prefix).geturl(),
            username=rule.username,
            password=rule.password,
            headers={"Authorization": f"Bearer {rule.token}"} if rule.token else None,
            tls=rule.tls,
        )
        self._is_small: bool | None = None

    async def read(self) -> Reading:
        rule, queues = self._rule, {}
        if rule.pattern and not (queues := await self._matching(rule.pattern)):
            return Unavailable(f"no queue in {quoted(self._vhost)} matches {quoted(rule.pattern)}")
        if names := [name for name in rule.queue if name not in queues]:
            exact = f"^({'|'.join(map(re.escape, names))})$"
            found = await self._matching(exact if len(quote(exact)) <= _LONGEST_FILTER else ".")
            if absent := [quoted(name) for name in names if name not in found]:
                return Unavailable(f"there is no queue {listing(absent)} in {quoted(self._vhost)}")
            queues |= {name: found[name] for name in names}  # The server disregards case.

        return Value(sum(_messages(name, queue) for name, queue in queues.items()))

    async def close(self) -> None:
        await self._http.close()

    async def _matching(self, pattern: str) -> dict[str, dict[str, Any]]:
        queues: dict[str, dict[str, Any]] = {}
        for number in range(1, MAX_QUEUES // _PAGE + 1):
            page = await self._page(pattern, number)
            queues |= {queue["name"]: queue for queue in page["items"]}
            if number >= page["page_count"]:
                return queues
        raise EbbtideError(f"more than {MAX_QUEUES} queues match; narrow the pattern")

    async def _page(self, pattern: str, number: int) -> Any:
        # Use the list route: a single queue's route has only statistics, which start out empty.
        query = {
            "name": pattern,
            "use_regex": "true",
            "sort": "name",
            "page": str(number),
            "page_size": str(_PAGE),
            "columns": ",".join(("name", "type", "state", *_COUNTS)),
            "enable_queue_totals": "true",
            **({"disable_stats": "true"} if self._is_small else {}),
        }
        reply = await self._http.get(f"/api/queues/{quote(self._vhost, safe='')}", query)
        if reply.status == 404:
            raise EbbtideError(f"{reply.server} has no vhost {quoted(self._vhost)}, or no such API")
        match page := await reply.checked().json():
            case {"items": [*items], "page_count": int(), "total_count": int(total)} if all(
                isinstance(item, dict) and isinstance(item.get("name"), str) for item in items
            ):
                is_first, self._is_small = self._is_small is None, total <= LIVE_QUEUES
                return await self._page(pattern, number) if is_first and self._is_small else page
        raise EbbtideError("the reply is not a list of queues; is 'url' the management API's?")


def _messages(name: str, queue: dict[str, Any]) -> int:
    if (state := queue.get("state")) in _OUT_OF_ORDER:
        raise EbbtideError(f"the state of the queue {quoted(name)} is {state!r}")
    if queue.get("type") == "stream":
        raise EbbtideError(f"{quoted(name)} is a stream, whose length does not fall as it is read")
    counts: list[Any] = [queue.get(key) for key in _COUNTS]
    if not all(type(count) is int and count >= 0 for count in counts):
        raise EbbtideError(f"RabbitMQ has no counts for the queue {quoted(name)} yet")
    return int(sum(counts))
