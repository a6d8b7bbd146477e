"""Asking JetStream's API about a consumer, as a client of NATS."""

import asyncio
import contextlib
import json
import os
import re
import ssl
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.signals._common.server import ServerSource
from ebbtide.signals._common.tls import ClientTls

if TYPE_CHECKING:
    from nats.aio.client import Client

_SEED = re.compile(r"^SU[A-Z2-7]{56}$", re.MULTILINE)
_JWT = re.compile(r"BEGIN NATS USER JWT-*\n(\S+)\n")
_CLOSE_TIMEOUT = 0.5


def are_servers(text: str) -> bool:
    """Whether the text lists servers' URLs, either all with TLS or all without."""
    try:
        urls = [urlsplit(each.strip()) for each in text.split(",")]
        are_whole = all(url.hostname and url.port != 0 and url.path in ("", "/") for url in urls)
    except ValueError:
        return False
    return are_whole and {url.scheme for url in urls} in ({"nats"}, {"tls"})


class NatsApi:
    """Owns one connection, which it opens on first use and after a failure."""

    def __init__(
        self,
        source: ServerSource,
        subject: str,
        *,
        token: str | None,
        credentials: str | None,
        tls_first: bool,
    ) -> None:
        urls = [urlsplit(each.strip()) for each in source.url.split(",")]
        self._servers = [url.netloc.rpartition("@")[2] for url in urls]
        self._scheme = urls[0].scheme
        self._tls = (source.tls or ClientTls()) if self._scheme == "tls" else None
        self._subject = subject
        self._timeout = source.timeout
        self._options: dict[str, Any] = {"tls_handshake_first": tls_first}
        username = source.username or unquote(urls[0].username or "")
        password = source.password or unquote(urls[0].password or "")
        if credentials:
            self._options |= _signing(credentials)
        elif password and not token:
            self._options |= {"user": username, "password": password}
        else:  # In a NATS URL, a username without a password is a token.
            self._options["token"] = token or username or None
        self._client: Client | None = None
        self._last_error: Exception | None = None
        self._request: asyncio.Task[Any] | None = None

    async def consumer_info(self) -> dict[str, Any]:
        try:
            reply = json.loads(await self._ask())
        except asyncio.CancelledError:
            await self.close()  # After a timeout, the peer may have vanished.
            raise
        except EbbtideError:
            raise
        except Exception as error:
            cause = self._cause(self._last_error or error)
            await self.close()
            raise EbbtideError(cause) from None
        match reply:
            case {"error": {"description": str(description)}}:
                raise EbbtideError(f"JetStream says: {description[:300]}")
            case dict():
                return reply
        raise EbbtideError("the reply does not describe a consumer")

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(client.close(), _CLOSE_TIMEOUT)

    async def _ask(self) -> bytes:
        self._last_error = None
        client = self._client
        if not (client and client.is_connected):
            client = await self._connect()
        self._request = request = asyncio.create_task(
            client.request(self._subject, timeout=self._timeout)
        )
        try:
            await asyncio.wait([request])
        finally:
            self._request = None
            request.cancel()
        if request.cancelled():
            raise ConnectionError("the connection was closed")
        return request.result().data

    async def _connect(self) -> "Client":
        from nats.aio.client import Client

        await self.close()
        context = await asyncio.to_thread(self._tls.context) if self._tls else None
        self._client = client = Client()
        await client.connect(
            [f"{self._scheme}://{server}" for server in self._servers],
            name="ebbtide",
            tls=context,
            error_cb=self._on_error,
            # The next read connects again. The client's own retries would hide the cause.
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            # Divide the timeout among the servers, so that one that hangs leaves time for the next.
            connect_timeout=self._timeout / len(self._servers),  # type: ignore[arg-type]
            **self._options,
        )
        self._last_error = None
        return client

    async def _on_error(self, error: Exception) -> None:
        """Ends the request, which the client would leave waiting after a refusal or a hang-up."""
        self._last_error = error
        if self._request:
            self._request.cancel()

    def _cause(self, error: Exception) -> str:
        from nats.errors import NoRespondersError

        servers = ", ".join(self._servers)
        match error:
            case NoRespondersError():
                return "JetStream does not answer; is it enabled for this account and domain?"
            case ssl.SSLCertVerificationError():
                why = error.verify_message.rstrip(".")
                return f"the certificate of {servers} is not trusted: {why}; check 'tls.ca_file'"
            case ConnectionRefusedError(errno=int(number)):
                return f"cannot connect to {servers}: {os.strerror(number)}"
            case TimeoutError():
                return f"NATS at {servers} does not answer"
        return f"NATS at {servers} failed: {describe(error).removeprefix('nats: ')}"


def _signing(credentials: str) -> dict[str, object]:
    """The client's options for a .creds file or a seed."""
    from nats.aio.client import RawCredentials

    text = "".join(f"{line.strip()}\n" for line in credentials.splitlines())
    if not (seed := _SEED.search(text)):
        raise EbbtideError(
            "'credentials' is neither the text of a .creds file nor a user's seed; "
            "for a file, write {file: PATH}"
        )
    if not (jwt := _JWT.search(text)):
        return {"nkeys_seed_str": seed[0]}
    # Give the client only what was found: its own parser loops for ever on a damaged file.
    whole = f"BEGIN NATS USER JWT\n{jwt[1]}\nBEGIN USER NKEY SEED\n{seed[0]}\n"
    return {"user_credentials": RawCredentials(whole)}
