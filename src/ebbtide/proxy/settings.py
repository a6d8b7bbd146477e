"""The keys of a service that its proxies need."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ebbtide.model.address import Address
from ebbtide.model.probe import path_alone
from ebbtide.model.route import Route, Token
from ebbtide.model.settings import FilePath, Flag, Settings, Text
from ebbtide.model.units import Count, Period, PositiveCount

WorkerProtocol = Literal["http1", "http2"]


def _path(path: str) -> str:
    if not path.startswith("/") or not path.isascii() or "?" in path or "*" in path[:-1]:
        raise ValueError("must be a path such as /healthz, or a prefix such as /static/*")
    return path


class Uncounted(Settings):
    safe_keys = "path status body content_type"

    path: Annotated[str, AfterValidator(_path)]
    """A path, or a prefix that ends in *."""
    status: Annotated[PositiveCount, Field(ge=200, le=599)] = 200
    """The reply while no worker is ready."""
    body: Text = "ok\n"
    content_type: Annotated[str, Field(pattern=r"^[ -~]{1,200}$")] = "text/plain; charset=utf-8"


class ProxyTls(Settings):
    cert_file: FilePath
    """A certificate chain, as PEM."""
    key_file: FilePath | None = None
    """Its key, if that is in another file."""


class Affinity(Settings):
    safe_keys = "header cookie prompt_prefix"

    header: Token | None = None
    """Requests with the same value of this header go to the same worker."""
    cookie: Token | None = None
    """Requests with the same value of this cookie go to the same worker."""
    prompt_prefix: PositiveCount | None = None
    """OpenAI-style requests whose prompts share this many first characters go to one worker."""

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if sum(map(bool, (self.header, self.cookie, self.prompt_prefix))) != 1:
            raise ValueError("needs 'header', 'cookie' or 'prompt_prefix'; write exactly one")
        return self


def _several(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


_Uncounted = Annotated[
    Uncounted, BeforeValidator(path_alone, json_schema_input_type=Uncounted | str)
]


class ProxySettings(Settings):
    """The keys that a proxy is sent."""

    safe_keys = (
        "listen balance concurrency max_queue queue_timeout stream_timeout cancel_on_disconnect "
        "connection_reuse uncounted trust_forwarded qps_window route affinity"
    )

    listen: Annotated[Text, AfterValidator(lambda text: str(Address.parse(text)))] = (
        "127.0.0.1:8080"
    )
    """Where the proxy takes requests. Pools whose routes differ may share it."""
    route: Route = Route()
    """Which of the requests that come to `listen` are for this pool. By default all are."""
    tls: ProxyTls | None = None
    """Makes the proxy serve HTTPS."""
    balance: Literal["least_load", "round_robin"] = "least_load"
    """How a worker is chosen."""
    affinity: Affinity | None = None
    """Sends related requests to one worker, unless it has far more load than the others."""
    concurrency: PositiveCount | None = None
    """The most requests that one worker gets at once. Others wait in the queue."""
    max_queue: Count = 10_000
    """The most requests that may wait in one proxy. More are answered with 503."""
    queue_timeout: Period = 300.0
    """A request that has waited this long is answered with 503."""
    stream_timeout: Period | None = None
    """Gives up on a request on which nothing has moved for this long. By default it never does."""
    cancel_on_disconnect: Flag = False
    """For a server that stops working on a request when its connection closes.

    A request whose client has left is then cancelled, and gives up its slot and its hold at once.
    """
    connection_reuse: Literal["safe", "always"] = "safe"
    """Which requests may use an idle connection to a worker, which the worker might just close.

    With `safe`, only those that can be sent again. `always` makes a POST cheaper, but it can fail.
    """
    uncounted: Annotated[
        tuple[_Uncounted, ...],
        BeforeValidator(_several, json_schema_input_type=list[_Uncounted] | _Uncounted),
    ] = ()
    """Paths that are no demand, and that get a fixed reply while no worker is ready."""
    trust_forwarded: Flag = False
    """Keeps the client's Forwarded and X-Forwarded- headers, for use behind another proxy."""
    qps_window: Annotated[Period, Field(ge=1, le=3600)] = 10.0
    """The time over which the rate of requests is averaged."""
