"""A proxy's socket and certificate."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from typing import ClassVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from ebbtide.listening.accepting import Acceptor, Connection, ConnectionLimit
from ebbtide.listening.limits import SHARE_OF_SERVICES
from ebbtide.model.address import Address
from ebbtide.model.clock import Clock
from ebbtide.model.errors import describe
from ebbtide.proxy.binding import Binding, cannot_listen
from ebbtide.proxy.settings import ProxySettings, ProxyTls
from ebbtide.proxy.sockets import keep_alive
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

RETRY_INTERVAL = 1.0
CERTIFICATE_INTERVAL = 30.0


class Listener:
    """Owns a proxy's listening sockets and certificate, and retries until both work."""

    _bound: ClassVar[WeakValueDictionary[Address, "Listener"]] = WeakValueDictionary()
    """The addresses in use. The system would let two pools share a port, and mix their requests."""
    _limits: ClassVar[WeakKeyDictionary[asyncio.AbstractEventLoop, ConnectionLimit]] = (
        WeakKeyDictionary()
    )
    """The limit on connections, which all the services on one event loop share."""

    def __init__(
        self,
        pool: str,
        clock: Clock,
        binding: Binding,
        accept: Callable[[], Connection],
        changed: Callable[[], None],
    ) -> None:
        self.url: str | None = None
        self.problem: str | None = None
        if (loop := asyncio.get_running_loop()) not in self._limits:
            # Each client may need a connection to a worker as well.
            self._limits[loop] = ConnectionLimit("the proxy", SHARE_OF_SERVICES, cost=2)
        self.limit = self._limits[loop]
        self._about = {"pool": pool}
        self._clock = clock
        self.binding = binding
        self._accept = accept
        self._changed = changed
        self._wanted: tuple[Address, ProxyTls | None] | None = None
        self._open: tuple[Address, bool] | None = None
        self._server: Acceptor | None = None
        self._opening: set[asyncio.Task[None]] = set()
        self._certificate: ssl.SSLContext | None = None
        self._lock = asyncio.Lock()
        self._waker = Waker(clock, self._maintain)
        self._closed = False

    async def follow(self, settings: ProxySettings) -> None:
        address = self.binding.address(Address.parse(settings.listen))
        if (wanted := (address, settings.tls)) != self._wanted:
            self._wanted = wanted
            if await self._maintain() is not None:
                self._waker.wake()

    async def close(self) -> None:
        self._closed = True
        await self._waker.close()
        self._stop()

    async def finish_handshakes(self) -> None:
        """Waits until each socket that was accepted has become a connection, or has failed."""
        if self._opening:
            await asyncio.wait(self._opening)

    async def _maintain(self) -> float | None:
        async with self._lock:
            if self._closed or self._wanted is None:
                return None
            address, tls = self._wanted
            problem = (await self._load(tls) if tls else None) or await self._bind(
                address, bool(tls)
            )
            if problem != self.problem and problem:
                log.error("%s", problem, extra=self._about)
            self.problem = problem
            self._changed()
        if problem or tls:
            return self._clock.now() + (RETRY_INTERVAL if problem else CERTIFICATE_INTERVAL)
        return None

    async def _load(self, tls: ProxyTls) -> str | None:
        """Loads the certificate again, as it may have been renewed. A bad one changes nothing."""

        def load() -> ssl.SSLContext:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["h2", "http/1.1"])
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
            context.sni_callback = self._use_latest_certificate
            return context

        try:
            self._certificate = await asyncio.to_thread(load)
        except OSError as error:
            return f"cannot use the certificate {tls.cert_file}: {describe(error)}"
        return None

    def _use_latest_certificate(
        self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object
    ) -> None:
        assert self._certificate
        connection.context = self._certificate

    async def _bind(self, address: Address, secure: bool) -> str | None:
        if self._open == (address, secure):
            return None
        if self._open and self._open[0].port == address.port:
            self._stop()  # The old socket would block the new one.
        if address.port and (other := self._bound.setdefault(address, self)) is not self:
            return f"the proxy cannot listen on {address}: pool {other._about['pool']} does"
        try:
            sockets = await self.binding.open(address)
        except OSError as error:
            self._bound.pop(address, None)
            return cannot_listen(address, error)
        for listening in sockets:  # Connections inherit the option.
            keep_alive(listening)
        self._stop()
        tls = self._certificate if secure else None
        self._server = Acceptor(sockets, self.limit, self._accept, tls)
        self._open, self._opening = (address, secure), self._server.opening
        bound = Address(address.host, sockets[0].getsockname()[1])
        self.url = f"{'https' if secure else 'http'}://{bound}"
        log.info("takes requests at %s", self.url, extra=self._about)
        return None

    def _stop(self) -> None:
        """Stops listening. Connections that are open carry on."""
        if self._server:
            self._server.close()
        if self._open:
            self._bound.pop(self._open[0], None)
        self._server = self._open = self.url = None
