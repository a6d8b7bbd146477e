"""The proxy processes that `up` runs: starting, adopting and replacing them."""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from ebbtide.kinds.service import proxy_process
from ebbtide.kinds.service.ports import PoolSockets, ServicePorts
from ebbtide.kinds.service.proxy_process import EXIT_TIMEOUT, OUTPUT_FILE, ProxyProcess, Served
from ebbtide.kinds.session import LongPoll
from ebbtide.model.address import Address
from ebbtide.model.clock import Clock
from ebbtide.model.errors import describe
from ebbtide.model.gateway import GatewayOptions
from ebbtide.proxy.channel import HEARTBEAT, Outlive, Serve, installed_code
from ebbtide.proxy.pool_proxy import CLOSE_TIMEOUT
from ebbtide.proxy.settings import ProxySettings
from ebbtide.support.backoff import retry_delay
from ebbtide.support.text import duration, listing
from ebbtide.support.waker import Waker, earliest

log = logging.getLogger(__name__)

_HUNG_AFTER = 60.0
"""A proxy that has been silent for this long is killed."""
_HELLO_TIMEOUT = 15.0
_STABLE_AFTER = 10.0
"""A proxy that has lived for this long is replaced at once when it dies."""
_FIRST_DELAY = 0.05
_LONGEST_START_DELAY = 30.0
_LONGEST_BIND_DELAY = 1.0
_QUIET_BIND_FAILURES = 3
"""This many failures to bind are not logged, since a proxy may be about to release the port."""


@dataclass(slots=True)
class _OpenPool:
    service: Served
    settings: ProxySettings
    url: str | None = None
    bind_failures: int = 0
    bind_at: float | None = None


class Gateway:
    """Owns the controller's proxy processes, and the sockets on which they listen."""

    def __init__(
        self, options: GatewayOptions, clock: Clock, exists: Callable[[str], bool]
    ) -> None:
        """`exists` says whether a pool is to be served, even while it is not open."""
        self._options = options
        self._clock = clock
        self._exists = exists
        self._ports = ServicePorts()
        self._pools: dict[str, _OpenPool] = {}
        self._processes: list[ProxyProcess] = []
        self._outdated: set[ProxyProcess] = set()
        self._outlives: dict[ProxyProcess, bool] = {}
        """What each process was last told about whether it may outlive the controller."""
        self._pools_have_opened = False
        self._crashes = 0
        self._start_at = -math.inf
        self._failure: str | None = None
        self._binding = asyncio.Lock()
        self._changes = LongPoll()
        self._waker = Waker(clock, self._supervise)

    @property
    def serves(self) -> bool:
        return self._options.processes > 0

    async def adopt(self) -> None:
        """Takes over the proxies of an earlier controller, with their sockets."""
        found = list(proxy_process.find(self._options.directory, self._clock, self._changed))
        await self._changes.until(
            lambda: all(each.code or not each.is_alive for each in found), _HELLO_TIMEOUT
        )
        for process in found:
            if process.code is None:
                process.is_leaving = True  # The proxy was just exiting, or it hangs.
                process.kill()
            elif process.code != installed_code():
                log.info("proxy %d runs other code, and will be replaced", process.pid)
                self._outdated.add(process)
            for pool, (serving, sockets) in process.inherited.items():
                self._ports.adopt(pool, serving.listen if self.serves else None, sockets)
        self._processes += found
        self._waker.wake()

    def start(self) -> None:
        self._pools_have_opened = True
        self._waker.wake()

    async def serve(self, name: str, settings: ProxySettings, service: Served) -> None:
        """Opens a pool's port, or gives the proxies its new settings."""
        pool = self._pools.setdefault(name, _OpenPool(service, settings))
        pool.settings, pool.bind_failures = settings, 0
        await self._bind(name, pool)
        if pool.bind_at is not None or len(self._current()) < self._options.processes:
            self._waker.wake()

    def url(self, name: str) -> str | None:
        return self._pools[name].url if name in self._pools else None

    def problems(self, name: str) -> list[str]:
        failure = self._failure if not any(p.code for p in self._current()) else None
        return list(filter(None, [self._ports.of.get(name, PoolSockets()).problem, failure]))

    async def release(self, name: str, *, has_ended: bool, has_workers: bool) -> None:
        """A pool has closed. Unless it has ended, the proxies go on serving it."""
        self._pools.pop(name, None)
        if has_ended or not self._options.may_outlive():
            await self._drop(name, expect_workers=has_workers)
            await self._changes.until(
                lambda: not any(name in each.members for each in self._processes),
                CLOSE_TIMEOUT + EXIT_TIMEOUT,
            )
        for process in self._processes:
            process.members.pop(name, None)
        self._waker.wake()

    async def close(self) -> None:
        await self._waker.close()
        bound = sorted(name for name, own in self._ports.of.items() if own.sockets)
        served = bound if self._options.may_outlive() else []
        # A process that has not said hello has been given nothing to serve.
        staying = [each for each in self._processes if served and each in self._outlives]
        ending = [each for each in self._processes if each not in staying]
        if pids := [str(each.pid) for each in staying if each.is_alive and not each.is_leaving]:
            log.info(
                "the proxy goes on serving %s until the next start; 'kill %s' stops it",
                listing(served),
                " ".join(pids),
            )
        for name in list(self._ports.of):
            self._ports.close(name)
        for process in ending:
            (process.dismiss if process.code else process.kill)()
        await self._changes.until(lambda: not any(each.is_alive for each in ending), EXIT_TIMEOUT)
        for process in self._processes:
            if not process.is_alive:
                await self._clear_up(process)
            process.channel.close()

    def _changed(self) -> None:
        self._changes.notify()
        self._waker.wake()

    def _current(self) -> list[ProxyProcess]:
        staying = (each for each in self._processes if each.is_alive and not each.is_leaving)
        return [each for each in staying if each not in self._outdated]

    async def _bind(self, name: str, pool: _OpenPool) -> None:
        async with self._binding:
            if self.serves and name in self._pools:
                await self._ports.bind(name, Address.parse(pool.settings.listen))
        own = self._ports.of.get(name, PoolSockets())
        pool.bind_at = None
        if own.problem:
            pool.bind_failures += 1
            delay = retry_delay(pool.bind_failures, _FIRST_DELAY, _LONGEST_BIND_DELAY)
            pool.bind_at = self._clock.now() + delay
            if pool.bind_failures == _QUIET_BIND_FAILURES + 1:
                log.error("%s", own.problem, extra={"pool": name})
        scheme = "https" if pool.settings.tls else "http"
        url = f"{scheme}://{own.address}" if own.sockets else None
        if url and url != pool.url:
            log.info("takes requests at %s", url, extra={"pool": name})
        pool.url = url
        if pool.bind_failures <= 1 or not own.problem:
            for process in self._processes:
                self._offer(name, process)

    def _offer(self, name: str, process: ProxyProcess) -> None:
        if process.code and process.is_alive and (pool := self._pools.get(name)):
            own = self._ports.of.get(name, PoolSockets())
            listen = str(own.address) if own.address else None
            order = Serve(pool=name, settings=pool.settings, listen=listen)
            process.serve(pool.service, order, own.sockets)

    async def _drop(self, name: str, *, expect_workers: bool) -> None:
        async with self._binding:
            self._ports.close(name)
            for process in self._processes:
                process.drop(name, expect_workers=expect_workers)

    async def _supervise(self) -> float | None:
        for process in [each for each in self._processes if not each.is_alive]:
            self._processes.remove(process)
            await self._note_exit(process)
        for name, pool in list(self._pools.items()):
            if pool.bind_at is not None and pool.bind_at <= self._clock.now():
                await self._bind(name, pool)
        if self._pools_have_opened:
            inherited = (name for each in self._processes for name in each.inherited)
            for name in {*self._ports.of, *inherited}:
                if name not in self._pools and not self._exists(name):
                    await self._drop(name, expect_workers=False)
        now = self._clock.now()
        for process in self._processes:
            self._look_after(process, now)
        self._resize(now)
        return earliest(
            now + HEARTBEAT if self._processes else None,
            self._start_at if self._start_at > now else None,
            *(pool.bind_at for pool in self._pools.values()),
        )

    def _look_after(self, process: ProxyProcess, now: float) -> None:
        if process.silence.due_at(_HUNG_AFTER, now, margin=HEARTBEAT) <= now:
            log.error("proxy %d has been silent for %s", process.pid, duration(_HUNG_AFTER))
            process.kill()
        elif process.code and self._outlives.get(process) != (
            allowed := self._options.may_outlive()
        ):
            process.channel.send(Outlive(allowed=allowed))
            if process not in self._outlives:
                for name in self._pools.keys() - process.members.keys():
                    self._offer(name, process)
            self._outlives[process] = allowed
        if process in self._outlives and self._pools_have_opened:
            process.start_accepting()

    def _resize(self, now: float) -> None:
        is_needed = self._pools or self._ports.of or not self._pools_have_opened
        wanted, current = self._options.processes if is_needed else 0, self._current()
        surplus = current[wanted:]
        # Keep the old code serving until the new has shown that it starts.
        if not wanted or (self._pools_have_opened and any(each.code for each in current)):
            surplus += [each for each in self._outdated if not each.is_leaving]
        for process in surplus:
            process.dismiss()
        for _ in range(wanted - len(current) if self._pools and now >= self._start_at else 0):
            try:
                process = proxy_process.start(self._options.directory, self._clock, self._changed)
            except OSError as error:
                self._back_off(f"the proxy cannot start: {describe(error)}")
                return
            self._processes.append(process)

    async def _note_exit(self, process: ProxyProcess) -> None:
        code = await self._clear_up(process)
        if process.is_leaving and not code:
            return
        if self._clock.now() > process.started_at + _STABLE_AFTER:
            self._crashes = 0
        how = "has died" if code is None else f"has died with code {code}"
        output = self._options.directory / OUTPUT_FILE
        words = output.read_text(errors="replace").splitlines() if output.exists() else []
        self._back_off(": ".join([f"proxy {process.pid} {how}", *words[-1:]]))

    async def _clear_up(self, process: ProxyProcess) -> int | None:
        self._outdated.discard(process)
        self._outlives.pop(process, None)
        (self._options.directory / str(process.pid)).unlink(missing_ok=True)
        return await process.exit_code()

    def _back_off(self, failure: str) -> None:
        log.error("%s", failure)
        self._failure, self._crashes = failure, self._crashes + 1
        delay = retry_delay(self._crashes, _FIRST_DELAY, _LONGEST_START_DELAY)
        self._start_at = self._clock.now() + delay
