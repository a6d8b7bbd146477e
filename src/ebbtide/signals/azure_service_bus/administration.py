"""Counting messages with the administration client of Azure Service Bus, which blocks."""

import base64
import contextlib
import hmac
import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote_plus, unquote, urlencode, urlsplit

import requests
from azure.core import exceptions
from azure.core.pipeline import PipelineRequest, policies
from azure.core.pipeline.transport import RequestsTransport
from azure.servicebus.management import ServiceBusAdministrationClient

from ebbtide.kube.proxy import proxy_for
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.reading import Reading, Value
from ebbtide.signals._common.blocking import OneThread
from ebbtide.signals._common.http import MAX_REPLY, SMALL_REPLY
from ebbtide.signals._common.tls import Tls
from ebbtide.support import egress
from ebbtide.support.text import quoted

MAX_ENTITIES = 10_000
_PAGE = 100
_SCOPE = "https://servicebus.azure.net//.default"
_TOKEN_LIFE = 3600
_DETAIL = re.compile(r"<Detail>([^<]{1,1000})</Detail>")


class _Refused(Exception):
    """Service Bus has answered with this status and this reason."""


class Login(NamedTuple):
    """What the client needs of the rule, whose keys document these fields."""

    connection_string: str | None
    host: str | None
    client_id: str | None
    tenant_id: str | None


class ServiceBusSignal:
    """Owns the client with its credential, and the thread that calls it."""

    def __init__(
        self,
        login: Login,
        topic: str | None,
        names: Sequence[str],
        pattern: str | None,
        *,
        tls: Tls,
        timeout: float,
    ) -> None:
        self._login = login
        self._shared_access = _SharedAccess(text) if (text := login.connection_string) else None
        self._host = self._shared_access.host if self._shared_access else login.host or ""
        self._topic, self._names, self._pattern = topic, names, pattern
        self._kind = "subscription" if topic else "queue"
        self._tls = tls
        self._timeouts = {"connection_timeout": timeout / 3, "read_timeout": timeout}
        self._thread = OneThread()
        self._client: ServiceBusAdministrationClient | None = None
        self._opened = contextlib.ExitStack()
        # The library logs every failed login, and the reading already reports them.
        logging.getLogger("azure.identity").setLevel(logging.CRITICAL)

    async def read(self) -> Reading:
        abandoned = threading.Event()
        return Value(await self._thread.run(lambda: self._total(abandoned), abandon=abandoned.set))

    async def close(self) -> None:
        await self._thread.finish(self._opened.close)

    def _total(self, abandoned: threading.Event) -> int:
        with self._explained(f"the topic {quoted(self._topic)}" if self._topic else "the queues"):
            client = self._client = self._client or self._connect()
            counts = self._matching(client, self._pattern, abandoned) if self._pattern else {}
        for name in (name for name in self._names if name not in counts):
            _check_wanted(abandoned)
            with self._explained(f"the {self._kind} {quoted(name)}"):
                counts[name] = _active(
                    client.get_subscription_runtime_properties(self._topic, name)
                    if self._topic
                    else client.get_queue_runtime_properties(name)
                )
        return sum(counts.values())

    def _matching(
        self, client: ServiceBusAdministrationClient, pattern: str, abandoned: threading.Event
    ) -> dict[str, int]:
        listed = (
            client.list_subscriptions_runtime_properties(self._topic, max_page_size=_PAGE)
            if self._topic
            else client.list_queues_runtime_properties(max_page_size=_PAGE)
        )
        counts: dict[str, int] = {}
        for number, page in enumerate(listed.by_page()):
            _check_wanted(abandoned)
            if number * _PAGE > MAX_ENTITIES:
                raise EbbtideError(f"there are more than {MAX_ENTITIES} {self._kind}s to match")
            entities: Iterator[Any] = page
            for each in entities:
                if re.fullmatch(pattern, each.name, re.IGNORECASE):
                    counts[each.name.lower()] = _active(each)
        if not counts:
            raise EbbtideError(f"no {self._kind} matches {quoted(pattern)}")
        return counts

    def _connect(self) -> ServiceBusAdministrationClient:
        tls, session = self._tls, requests.Session()
        session.trust_env = False  # Otherwise a login in ~/.netrc would replace the rule's.
        session.hooks["response"].append(_check_reply)
        if not egress.is_restricted() and (proxy := proxy_for(f"https://{self._host}")):
            session.proxies = {"https": proxy}
        certificate = tls.cert_file and (str(tls.cert_file), str(tls.key_file or tls.cert_file))
        transport = RequestsTransport(
            session=session,
            connection_verify=str(tls.ca_file) if tls.ca_file else True,
            connection_cert=certificate,
            **self._timeouts,
        )
        credential: Any = self._shared_access or self._identity()
        signing = self._shared_access or policies.BearerTokenCredentialPolicy(credential, _SCOPE)
        # The usual policies also retry, which hides the cause behind a timeout, and follow
        # redirects, which gives the token to another server.
        own = [policies.ContentDecodePolicy(), signing]
        client = ServiceBusAdministrationClient(
            self._host, credential, transport=transport, policies=own
        )
        return self._opened.enter_context(client)

    def _identity(self) -> Any:
        from azure.identity import DefaultAzureCredential

        options: dict[str, Any] = {"retry_total": 1, **self._timeouts}
        if client_id := self._login.client_id:
            # This also sets the client id of a workload identity.
            options["managed_identity_client_id"] = client_id
            options["exclude_environment_credential"] = True
        if tenant_id := self._login.tenant_id:
            options["workload_identity_tenant_id"] = tenant_id
        return self._opened.enter_context(DefaultAzureCredential(**options))

    @contextlib.contextmanager
    def _explained(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.AzureError, exceptions.DeserializationError, _Refused) as error:
            raise EbbtideError(f"cannot read {subject}: {_cause(error, self._host)}") from None
        except (AttributeError, TypeError):  # The client takes the reply's shape for granted.
            raise EbbtideError(
                f"the reply has no count for {subject}; is it a {self._kind}, "
                "and has the login the right Manage?"
            ) from None


class _SharedAccess(policies.SansIOHTTPPolicy[Any, Any]):
    """Signs each request for its own entity, with a connection string's key.

    The client's own policy signs for the whole namespace, which the key of one queue may not do.
    """

    def __init__(self, connection_string: str) -> None:
        pairs = (part.partition("=") for part in connection_string.split(";"))
        parts = {name.strip().lower(): value.strip() for name, _, value in pairs}
        endpoint = re.fullmatch(r"\w+://([\w.:-]+)/?", parts.get("endpoint", ""))
        self._name, self._key = parts.get("sharedaccesskeyname"), parts.get("sharedaccesskey", "")
        self._token = parts.get("sharedaccesssignature")
        if not endpoint or not (self._token or (self._name and self._key)):
            raise EbbtideError(
                "'connection_string' must have an Endpoint, and either a SharedAccessKeyName with "
                "its SharedAccessKey, or a SharedAccessSignature"
            )
        self.host = endpoint[1]

    def on_request(self, request: PipelineRequest[Any]) -> None:
        http = request.http_request
        http.headers["Authorization"] = self._token or self._signed(
            unquote(urlsplit(http.url).path)
        )

    def _signed(self, path: str) -> str:
        resource, expiry = f"https://{self.host}{path}", int(time.time()) + _TOKEN_LIFE
        signed = f"{quote_plus(resource)}\n{expiry}"
        signature = base64.b64encode(hmac.digest(self._key.encode(), signed.encode(), "sha256"))
        fields = {"sr": resource, "sig": signature, "se": expiry, "skn": self._name}
        return f"SharedAccessSignature {urlencode(fields)}"


def _check_wanted(abandoned: threading.Event) -> None:
    if abandoned.is_set():
        raise EbbtideError("the read was given up")


def _active(properties: Any) -> int:
    count = properties.active_message_count
    if type(count) is not int or count < 0:
        raise TypeError
    return count


def _check_reply(response: requests.Response, **_: object) -> None:
    """Reads the body within a limit, and raises a refusal with the service's own reason."""
    body = bytearray()
    for chunk in response.iter_content(SMALL_REPLY):
        body += chunk
        if len(body) > MAX_REPLY:
            response.close()
            raise EbbtideError(f"the reply is larger than {MAX_REPLY >> 20} MiB")
    response._content = bytes(body)
    if (status := response.status_code) != 200:
        detail = _DETAIL.search(body[:SMALL_REPLY].decode(errors="replace"))
        # The tracking ID differs each time, and would make one failure look like many.
        said = " ".join(detail[1].partition("TrackingId:")[0].split()) if detail else ""
        raise _Refused(status, said.rstrip("."))


def _cause(error: Exception, host: str) -> str:
    match error:
        case exceptions.ResourceNotFoundError() | _Refused(args=(404, _)):
            return "it does not exist"
        case _Refused(args=(status, said)):
            hint = "; the login needs the right Manage" if status in (401, 403) else ""
            return f"{host} answered HTTP {status}{said and f': {said}'}{hint}"
        case exceptions.ClientAuthenticationError():
            return f"the controller cannot log in to Azure: {describe(error)}"
        case exceptions.DecodeError() | exceptions.DeserializationError():
            return f"the reply of {host} is not from Service Bus"
    return f"the connection to {host} failed: {_first_cause(error)}"


def _first_cause(error: BaseException) -> str:
    """What the socket said, without the several layers that quote it."""
    error = getattr(error, "inner_exception", None) or error
    while below := error.__cause__ or error.__context__:
        error = below
    return getattr(error, "strerror", None) or describe(error)
