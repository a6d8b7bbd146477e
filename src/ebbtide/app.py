"""Assembling a running system from a file."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web

from ebbtide import _transport, config
from ebbtide._transport import Endpoint
from ebbtide.config.controller import ControllerSettings
from ebbtide.control.controller import Controller, Surroundings
from ebbtide.externalscaler import GRPC
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.model.address import LOOPBACK, Address
from ebbtide.model.bulletin import Bulletin, Scaler
from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.kind import PoolSpec
from ebbtide.model.secrets import Redactor, secrets_in
from ebbtide.model.text import plural, quoted
from ebbtide.server import listen
from ebbtide.server.api import Api
from ebbtide.server.pushgateway import Pusher
from ebbtide.store.database import Database
from ebbtide.store.directory import StateDirectory
from ebbtide.store.state import Store

log = logging.getLogger(__name__)

FILE_CHECK_INTERVAL = 0.5


@dataclass(frozen=True, slots=True)
class Options:
    file: Path
    state: Path = Path(_transport.STATE_DIRECTORY)
    listen: str | None = None
    advertise: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    keda_listen: str | None = None
    keda_tls_cert: Path | None = None
    keda_tls_key: Path | None = None
    keda_client_ca: Path | None = None
    backend: str | None = None
    dry_run: bool = False
    no_proxy: bool = False
    redact: Redactor = field(default_factory=Redactor)
    content: bytes | None = None
    """For a file that is not on disk. `file` then only says what paths are relative to."""


@dataclass(frozen=True, slots=True)
class System:
    controller: Controller
    url: str
    reloader: "Reloader"

    async def run_until_signalled(self, *, keep_workers: bool) -> None:
        signals: asyncio.Queue[None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, signals.put_nowait, None)
        loop.add_signal_handler(signal.SIGHUP, self.reloader.insist)
        await signals.get()
        if keep_workers:
            log.info("stopping; the workers stay for the next start")
            return

        async def force_on_second_signal() -> None:
            await signals.get()
            log.warning("killing the workers")
            self.controller.shut_down(force=True)

        log.info("stopping once the local workers have drained; a second signal kills them")
        self.controller.shut_down()
        async with background(force_on_second_signal()):
            await self.controller.drained()


@contextlib.asynccontextmanager
async def running(options: Options) -> AsyncIterator[System]:
    """Leaving it does not stop the workers."""
    content = options.content or config.read(options.file)
    file = _parse(content, options)
    tls = listen.tls_context(options.tls_cert, options.tls_key) if options.tls_cert else None
    state = StateDirectory(options.state)

    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(state.locked())
        token = os.environ.get("EBBTIDE_TOKEN", "").strip() or state.token()
        # Workers inherit every variable, and may print one.
        inherited = [secret for pair in os.environ.items() for secret in secrets_in(*pair)]
        options.redact.add([token, *file.secrets, *inherited])
        location = file.controller.store or state.database
        database = await Database.open(None if options.dry_run else location)
        stack.push_async_callback(database.close)
        listener, endpoint = _listen(options, state)
        stack.enter_context(listener)

        variables = {"EBBTIDE_URL": endpoint.url, "EBBTIDE_ENDPOINT_FILE": str(state.endpoint_file)}
        if endpoint.ca_file:
            variables["EBBTIDE_CA_FILE"] = endpoint.ca_file

        def recall(source: str) -> PoolSpec:
            earlier = config.recall(source, options.file)
            options.redact.add(earlier.secrets)
            return next(iter(earlier.pools.values()))

        surroundings = Surroundings(
            file.directory,
            state.path,
            recall,
            variables,
            options.redact,
            options.dry_run,
            not options.no_proxy,
        )
        controller = Controller(Clock(), Store(database), surroundings)
        stack.push_async_callback(controller.close)
        queue = JobQueue(database, controller.context.clock)
        controller.context.shared.provide(queue)
        await queue.load()

        api = Api(controller, token, os.environ.get("EBBTIDE_PROXY_TOKEN", "").strip())
        runner = web.AppRunner(api.application(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, ssl_context=tls, backlog=listen.BACKLOG).start()
        if tls:
            await listen.check_certificate(listener, endpoint)
        if options.keda_listen is not None:
            await stack.enter_async_context(_scaler(options, controller, api.started))
        state.publish(endpoint)

        await controller.start(file.pools, file.controller.capacity)
        api.started.set()
        queue.start_pruning()
        pusher = Pusher(queue)
        stack.push_async_callback(pusher.close)

        def follow(settings: ControllerSettings) -> None:
            pusher.follow(None if options.dry_run else settings.pushgateway)

        async def apply(changed: config.Config) -> None:
            if changed.controller.store != file.controller.store:
                raise BadInput("'store' cannot change while the controller runs; restart it")
            await controller.configure(changed.pools, changed.controller.capacity)
            follow(changed.controller)

        follow(file.controller)
        reloader = Reloader(options, content, controller, apply)
        if options.file.is_file():  # A pipe can be read only once.
            await stack.enter_async_context(background(reloader.watch()))
        await stack.enter_async_context(background(controller.context.pulse.beat()))
        dry_run = "; this is a dry run, so nothing is started or stopped" * options.dry_run
        pools = plural(len(file.pools), "pool")
        log.info("running %s from %s at %s%s", pools, options.file, endpoint.url, dry_run)
        yield System(controller, endpoint.url, reloader)


class Reloader:
    def __init__(
        self,
        options: Options,
        content: bytes,
        controller: Controller,
        apply: Callable[[config.Config], Awaitable[None]],
    ) -> None:
        self._options = options
        self._path = options.file
        self._tried: bytes | str | None = content
        self._controller = controller
        self._apply = apply

    def insist(self) -> None:
        """Loads the file again although it has not changed."""
        self._tried = None

    async def watch(self) -> None:
        # By content: times and inodes miss quick edits, and a mounted file's swapped link.
        last = self._tried
        while True:
            await asyncio.sleep(FILE_CHECK_INTERVAL)
            before, last = last, await asyncio.to_thread(self._read)
            # Only once it has stood still. Half a file can be valid, and lack half the pools.
            if last == before and last != self._tried:
                self._tried = last
                await self._load(last)

    def _read(self) -> bytes | str:
        """The content, or why there is none."""
        if self._path.is_fifo():
            return f"{self._path} has become a pipe"
        try:
            return config.read(self._path)
        except EbbtideError as error:
            return str(error)

    async def _load(self, content: bytes | str) -> None:
        controller = self._controller
        try:
            if isinstance(content, str):
                raise BadInput(content)
            file = await asyncio.to_thread(_parse, content, self._options)
            controller.context.redact.add(file.secrets)
            await self._apply(file)
        except Exception as error:
            controller.file_problem = f"The file is broken, so the last good one stays:\n{error}"
            log.error("%s", controller.file_problem, exc_info=not isinstance(error, EbbtideError))
        else:
            controller.file_problem = None
            log.info("reloaded %s", self._path)


@contextlib.asynccontextmanager
async def background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@contextlib.asynccontextmanager
async def _scaler(
    options: Options, controller: Controller, started: asyncio.Event
) -> AsyncIterator[None]:
    try:
        address = Address.parse(options.keda_listen or "")
    except ValueError as error:
        raise BadInput(f"--keda-listen {quoted(options.keda_listen or '')} {error}") from None
    await asyncio.to_thread(GRPC.load, "--keda-listen")
    from ebbtide.server.scaler import ScalerServer, Tls

    tls = None
    if options.keda_tls_cert:
        tls = Tls(options.keda_tls_cert, options.keda_tls_key, options.keda_client_ca)
    elif options.tls_cert:
        tls = Tls(options.tls_cert, options.tls_key, options.keda_client_ca)
    async with contextlib.AsyncExitStack() as stack:
        server = ScalerServer(controller, started)
        stack.push_async_callback(server.close)
        here = await server.start(address, tls)
        address = Address(options.advertise or here.host, here.port)
        controller.context.shared.get(Bulletin).scaler = Scaler(address, tls is not None)
        log.info("serving KEDA at %s%s", address, " with TLS" if tls else "")
        yield


def _parse(content: bytes, options: Options) -> config.Config:
    file = config.parse(content, options.file, backend=options.backend)
    for warning in file.warnings:
        log.warning("%s:%d:%d: %s", warning.path, warning.line, warning.column, warning.message)
    return file


def _listen(options: Options, state: StateDirectory) -> tuple[socket.socket, Endpoint]:
    if options.listen:
        choices = [listen.address_in(options.listen)]
    else:
        # The last port first, because workers that still run were told of it.
        last = state.last_endpoint()
        ports = [(last and urlsplit(last.url).port) or listen.USUAL_PORT, 0]
        choices = [Address(LOOPBACK, port) for port in ports]
    # A copy, because the original may be renewed while we still serve this one.
    trusted = options.tls_cert and state.write("certificate.pem", options.tls_cert.read_bytes())
    listener, address = listen.bind(choices)
    if options.advertise:
        address = Address(options.advertise, address.port)
    url = f"{'https' if trusted else 'http'}://{address}"
    return listener, Endpoint(url, str(trusted) if trusted else None)
