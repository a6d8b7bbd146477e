"""The program that a scheduler starts on a node. It reads a ticket, and runs one worker.

It starts the worker only once the controller has agreed, so a request that was withdrawn or
submitted twice runs none. After that the worker lives on without a controller.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ebbtide.backends.identity import TOKEN_VARIABLE, standard_variables
from ebbtide.backends.processes import logs, spawn, system
from ebbtide.backends.processes.network import sessions_by_address
from ebbtide.backends.processes.session import Session, SessionRecord
from ebbtide.backends.remote import node
from ebbtide.backends.remote.ticket import POLL, Ticket
from ebbtide.client import _transport
from ebbtide.model.errors import EbbtideError, NotReady, describe
from ebbtide.probes.command import run_command
from ebbtide.support.routing import address_towards
from ebbtide.support.tasks import BackgroundTasks

ADMISSION_TIMEOUT = 300.0
"""How long a launcher keeps its place on a node while no controller answers."""
_RETRY_INTERVAL = 0.5
_FAREWELL_TIMEOUT = 3.0
_SLOWEST_SCAN = 5.0
_MOST_REPORTED = 4096
_CANNOT_START = 127


class _Launcher:
    """Owns the worker's session, the commands that run beside it, and the report on them."""

    def __init__(self, ticket: Ticket, controller: dict[str, str], host: str, port: int) -> None:
        self._ticket = ticket
        self._controller = controller
        self._variables = node.base_variables()
        self._endpoint = _transport.Endpoint(
            controller["EBBTIDE_URL"], controller.get("EBBTIDE_CA_FILE")
        )
        self._connections: _transport.Connections = {}
        self._report: dict[str, Any] = {
            "session": os.urandom(8).hex(),
            "sequence": 0,
            "hostname": socket.gethostname(),
            "host": host,
            "port": port,
        }
        self._running: set[str] = set()
        self._results: dict[str, dict[str, Any]] = {}
        self._report_changed = asyncio.Event()
        self._is_in_touch = True
        self._tasks = BackgroundTasks()

    async def run(self, guard: Callable[[int], object]) -> int:
        """Returns the worker's exit code."""
        if not await self._is_admitted():
            _log("the controller no longer wants this worker")
            return 0
        try:
            session = await self._start(guard)
        except EbbtideError as error:
            _log(f"cannot start the worker: {describe(error)}")
            code = _CANNOT_START
        else:
            code = await self._supervise(session)
        self._update_report(exit_code=code)
        with contextlib.suppress(EbbtideError, TimeoutError):  # The scheduler has the code too.
            await asyncio.wait_for(self._send_report(), _FAREWELL_TIMEOUT)
        return code

    async def _is_admitted(self) -> bool:
        deadline = time.monotonic() + ADMISSION_TIMEOUT
        while True:
            try:
                return not (await self._send_report())["leave"]
            except (NotReady, _transport.Unanswered) as error:
                if time.monotonic() > deadline:
                    raise
                await self._pause_after(error)

    async def _start(self, guard: Callable[[int], object]) -> Session[SessionRecord]:
        ticket, variables, report = self._ticket, self._variables, self._report
        devices = await node.devices(ticket, variables | dict(ticket.env))
        if ticket.devices is not None:
            variables.setdefault("CUDA_VISIBLE_DEVICES", "")  # A profile without GPUs gets none.
        address = report["host"], report["port"]
        variables |= standard_variables(
            ticket.pool, self._controller, *address, ticket.name, ticket.ordinal, devices
        )
        if ticket.scheduler_signals_all:  # An evaluator must not blame its jobs for that signal.
            variables["EBBTIDE_SCHEDULER_SIGNALS_ALL"] = "1"
        variables |= ticket.env
        words = (sys.executable, *ticket.command) if ticket.is_python else ticket.command
        command = words if isinstance(words, str) else tuple(words)
        try:
            child = spawn.spawn(
                command,
                Path(ticket.workdir or ""),
                variables | {TOKEN_VARIABLE: ticket.token},
                None,
            )
        except OSError as error:
            raise EbbtideError(f"{error.strerror}: {error.filename}") from None
        guard(child.pid)
        record = SessionRecord(name=ticket.name, pid=child.pid, stop_signal=ticket.stop_signal)
        record.birth = system.birth(child.pid) or ""
        session, loop = Session(record, child), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._on_sigterm, session)
        for number in (signal.SIGUSR1, signal.SIGUSR2):  # Users ask schedulers for these warnings.
            loop.add_signal_handler(number, system.send, [child.pid], number)
        spawn.release(child)
        variables["EBBTIDE_PID"] = str(child.pid)
        self._update_report(has_started=True, pids=[child.pid])
        return session

    async def _supervise(self, session: Session[SessionRecord]) -> int:
        async def save(_: SessionRecord) -> None:
            """The record ends with this process, so there is nothing to store."""

        self._tasks.start(self._follow_orders(session))
        self._tasks.start(self._follow_session(session))
        if self._ticket.log:
            self._tasks.start(logs.rotate_forever(Path(self._ticket.log)))
        code = await session.wait(save)
        await self._tasks.close()
        return code or 0

    def _on_sigterm(self, session: Session[SessionRecord]) -> None:
        if self._ticket.scheduler_signals_all:
            session.record.signalled = True
            session.record.survivors_signalled += session.members()
        self._stop(session)

    def _stop(self, session: Session[SessionRecord]) -> None:
        if not session.record.signalled:
            session.terminate()
        self._update_report(is_signalled=True)

    async def _follow_orders(self, session: Session[SessionRecord]) -> None:
        while True:
            self._report_changed.clear()
            sent = list(self._results)
            sending, news = self._send_report(), asyncio.ensure_future(self._report_changed.wait())
            try:
                await asyncio.wait([sending, news], return_when=asyncio.FIRST_COMPLETED)
            finally:
                news.cancel()
                is_overtaken = sending.cancel()
            if is_overtaken:
                continue
            # Send a result only once, in case it is too large. The command is then ordered again.
            for id in sent:
                del self._results[id]
            try:
                orders = sending.result()
            except EbbtideError as error:
                await self._pause_after(error)
                continue
            self._is_in_touch = True
            await self._obey(orders, session)

    async def _obey(self, orders: dict[str, Any], session: Session[SessionRecord]) -> None:
        if orders["stop_signal"] and not session.record.signalled:
            session.record.stop_signal = orders["stop_signal"]
            self._stop(session)
        if orders["kill"]:
            with contextlib.suppress(OSError):  # The order is repeated until it has worked.
                await session.kill()
                self._update_report(is_killed=True)
        for id in orders["commands"].keys() - self._running - self._results.keys():
            self._running.add(id)
            self._tasks.start(self._execute(id, orders["commands"][id]))

    async def _execute(self, id: str, order: dict[str, Any]) -> None:
        directory = Path(self._ticket.workdir or "")
        try:
            done = await run_command(order["command"], directory, self._variables, order["timeout"])
            self._results[id] = done._asdict()
        except EbbtideError as error:
            self._results[id] = {"error": describe(error)}
        self._running.remove(id)
        self._report_changed.set()

    async def _follow_session(self, session: Session[SessionRecord]) -> None:
        """Reports the worker's pids and sockets, by which brokers know it.

        A pid or a socket is reported only once it has lasted for two scans.
        """
        pause, before = 0.1, dict[str, set[Any]]()
        while True:
            await asyncio.sleep(pause := min(1.2 * pause, _SLOWEST_SCAN))
            with contextlib.suppress(OSError):
                sessions = sessions_by_address().items()
                sockets = {address for address, each in sessions if each == session.record.pid}
                found: dict[str, set[Any]] = {"pids": set(session.members()), "sockets": sockets}
                for key in before:
                    lasting = sorted(found[key] & before[key])[:_MOST_REPORTED]
                    if set(lasting) - set(self._report.get(key, ())):
                        self._update_report(**{key: lasting})
                before = found

    def _update_report(self, **changes: object) -> None:
        self._report |= changes
        self._report_changed.set()

    def _send_report(self) -> "asyncio.Future[Any]":
        """Sends the report from a thread that does not hold up the exit."""
        self._report["sequence"] += 1
        body = self._report | {"running": list(self._running), "results": dict(self._results)}
        reply: Future[Any] = Future()
        reply.set_running_or_notify_cancel()

        def send() -> None:
            try:
                reply.set_result(self._send(body))
            except EbbtideError as error:
                reply.set_exception(error)

        waiting = asyncio.wrap_future(reply)
        threading.Thread(target=send, daemon=True).start()
        return waiting

    def _send(self, body: dict[str, Any]) -> Any:
        # Where nodes see the state directory, it has a moved controller's address and certificate.
        path = Path(self._controller.get("EBBTIDE_ENDPOINT_FILE", os.devnull))
        endpoint = (_transport.read_endpoint(path) or self._endpoint).secured
        return _transport.request(
            *(endpoint, self._ticket.token, "POST", _transport.route("launcher")),
            body=body,
            timeout=1.5 * POLL,
            spare=self._connections.setdefault(endpoint, []),
        )

    async def _pause_after(self, error: EbbtideError) -> None:
        if self._is_in_touch:
            self._is_in_touch = False
            _log(f"waiting for the controller: {describe(error)}")
        await asyncio.sleep(_RETRY_INTERVAL)


def _log(text: str) -> None:
    with contextlib.suppress(OSError):  # The log may be on a full disk, and the work must go on.
        os.write(2, f"ebbtide: {text}\n".encode(errors="replace"))


def run(ticket: Ticket) -> int:
    """Returns the code to exit with: the worker's, or 128 plus the signal that ended it."""
    spawn.let_children_hear_signals()
    controller = dict(ticket.controller)
    # On a node that does not see the state directory, another user could make a file at its path.
    if not node.is_own_file(controller.get("EBBTIDE_ENDPOINT_FILE", "")):
        controller.pop("EBBTIDE_ENDPOINT_FILE", None)
    try:
        with contextlib.ExitStack() as stack:
            guard = stack.enter_context(node.watchdog())
            if ticket.certificate:
                path = stack.enter_context(node.certificate_file(ticket.certificate))
                controller["EBBTIDE_CA_FILE"] = str(path)
            host = address_towards(controller["EBBTIDE_URL"])
            port = stack.enter_context(node.reserved_port(host, ticket.port))
            code = asyncio.run(_Launcher(ticket, controller, host, port).run(guard))
    except (EbbtideError, OSError) as error:
        _log(f"cannot start a worker for {controller['EBBTIDE_URL']}: {describe(error)}")
        return _CANNOT_START
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(run(Ticket.decode(sys.stdin.read())))
