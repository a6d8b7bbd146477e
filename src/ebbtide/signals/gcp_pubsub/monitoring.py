"""Reading the backlog of Pub/Sub subscriptions from Cloud Monitoring."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import google.auth
import grpc
from google.api_core.exceptions import GoogleAPICallError, PermissionDenied
from google.auth import exceptions, jwt
from google.auth.transport.requests import Request
from google.cloud.monitoring_v3 import MetricServiceAsyncClient
from google.cloud.monitoring_v3.services.metric_service.transports import (
    MetricServiceGrpcAsyncIOTransport,
)

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.reading import Reading, Value
from ebbtide.signals._common.blocking import OneThread
from ebbtide.signals._common.grpc import open_channel
from ebbtide.signals._common.tls import Tls
from ebbtide.support.text import duration, quoted

_AUDIENCE = "https://monitoring.googleapis.com/"
_SCOPE = "https://www.googleapis.com/auth/monitoring.read"

_Metadata = Sequence[tuple[str, str]]


class Subscription(NamedTuple):
    project: str | None
    name: str


class GoogleLogin:
    """Owns Google's credentials, which it finds on first use, and knows their project."""

    def __init__(self, key: str | None, timeout: float) -> None:
        self.project: str | None = None
        self._key = key
        self._timeout = timeout
        self._credentials: Any = None

    def metadata(self) -> _Metadata:
        """The headers that log a call in. This blocks."""
        try:
            credentials = self._credentials or self._find()
            self._credentials = None  # After a failure, look for credentials anew.
            if not credentials.valid:
                credentials.refresh(partial(Request(), timeout=self._timeout))
        except exceptions.DefaultCredentialsError as error:
            raise EbbtideError(
                "found no Google credentials; set 'service_account_key', or give the controller "
                f"an identity ({describe(error).partition('. ')[0]})"
            ) from None
        except exceptions.GoogleAuthError as error:
            raise EbbtideError(f"cannot log in to Google: {describe(error)}") from None
        self._credentials = credentials
        headers: dict[str, str] = {}
        credentials.apply(headers)
        return list(headers.items())

    def _find(self) -> Any:
        if not self._key:
            credentials, self.project = google.auth.default([_SCOPE])
            return credentials
        # Accept only a service account's key, and sign tokens with it here. Google's other
        # credential files can name a program to run, a file to read or a URL to ask.
        try:
            key = json.loads(self._key)
            self.project = key.get("project_id")
            load: Callable[..., Any] = jwt.Credentials.from_service_account_info
            return load(key, audience=_AUDIENCE)
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise EbbtideError(
                "'service_account_key' is not the JSON of a service account's key; "
                "for a file, write {file: PATH}"
            ) from None


class PubsubSignal:
    """Owns the client of Cloud Monitoring with its channel, and the thread that logs in."""

    def __init__(
        self,
        login: GoogleLogin,
        subscriptions: Sequence[Subscription],
        metric: str,
        combine: Callable[[list[int]], int],
        *,
        max_age: float,
        endpoint: str,
        tls: Tls,
    ) -> None:
        self._login = login
        self._subscriptions = subscriptions
        self._metric, self._combine = metric, combine
        self._max_age = max_age
        self._endpoint, self._tls = endpoint, tls
        self._thread = OneThread()
        self._channel: grpc.aio.Channel | None = None
        self._client: MetricServiceAsyncClient | None = None

    async def read(self) -> Reading:
        metadata = await self._thread.run(self._login.metadata)
        own = self._login.project
        wanted = dict.fromkeys(Subscription(p or own, name) for p, name in self._subscriptions)
        try:
            client = self._client or await self._connect()
            values = [await self._newest(client, each, metadata) for each in wanted]
        except BaseException:
            # Close the channel after a timeout too, since TCP is slow to notice a dead peer.
            await self.close()
            raise
        return Value(self._combine(values))

    async def close(self) -> None:
        channel, self._channel, self._client = self._channel, None, None
        if channel:
            await channel.close()

    async def _connect(self) -> MetricServiceAsyncClient:
        self._channel = await open_channel(self._endpoint, self._tls, proxy=True)
        transport = MetricServiceGrpcAsyncIOTransport(channel=self._channel)
        self._client = MetricServiceAsyncClient(transport=transport)
        return self._client

    async def _newest(
        self, client: MetricServiceAsyncClient, subscription: Subscription, metadata: _Metadata
    ) -> int:
        project, name = subscription
        if not project:
            raise EbbtideError(f"the login has no project; write projects/ID/subscriptions/{name}")
        now = int(time.time())
        request = {
            "name": f"projects/{project}",
            # Pub/Sub leaves this metric out while a region is down, where the regional metrics
            # would add up to too little. A project can also see the metrics of other projects.
            "filter": (
                f'metric.type = "pubsub.googleapis.com/subscription/{self._metric}" AND '
                f'resource.labels.project_id = "{project}" AND '
                f'resource.labels.subscription_id = "{name}"'
            ),
            "interval": {
                "start_time": {"seconds": now - int(self._max_age)},
                "end_time": {"seconds": now},
            },
            "view": "FULL",
        }
        try:
            pages = await client.list_time_series(request, metadata=metadata, retry=None)
            async for series in pages:
                for point in series.points:  # The newest comes first.
                    if "int64_value" in point.value:
                        return point.value.int64_value
        except GoogleAPICallError as error:
            is_refused = isinstance(error, PermissionDenied)
            hint = "; give the login the role monitoring.viewer" if is_refused else ""
            said = " ".join(error.message.split())[:300].rstrip(".")
            raise EbbtideError(f"asking Cloud Monitoring failed: {said}{hint}") from None
        raise EbbtideError(
            f"Cloud Monitoring has no sample of {quoted(name)} in {quoted(project)} from the last "
            f"{duration(self._max_age)}; if that lasts, check the name"
        )
