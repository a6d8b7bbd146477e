"""The master's process. Without a controller, Spark carries on with the workers that it has."""

import os
import signal
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait

from py4j.protocol import Py4JError, Py4JJavaError

from ebbtide.kinds.engines.link import Link, own_address
from ebbtide.kinds.spark.driver import Driver
from ebbtide.kinds.spark.master import Application, Master
from ebbtide.kinds.spark.messages import (
    DEFAULT_PROFILE,
    MasterOrders,
    MasterReport,
    ProfileLoad,
    SparkProgram,
)
from ebbtide.kinds.spark.requests import profile_of
from ebbtide.kinds.spark.shapes import name_in
from ebbtide.model.errors import EbbtideError, describe

_INTERVAL = 0.5
_IDLE_INTERVAL = 3.0
"""How often an unchanged report is sent again, for a controller that has restarted."""
_SAFE_AGE = 2.5
_USEFUL_AGE = 10.0
"""For how long a driver's last reply is good enough to close a worker on, and to count demand."""
_DRIVER_TIMEOUT = 60.0
"""How long a driver may be silent before that is a problem. Its API starts after it connects."""
_UNLIMITED = 2**31 - 1


class _Watch:
    """Owns the reading of one driver, so that a slow one delays no other."""

    def __init__(self, application: Application) -> None:
        self.name = f"program {application.name[:80]!r} ({application.id})"
        self.driver = Driver(application.web_url, application.id, self.name)
        self._has_api = application.web_url.startswith(("http://", "https://"))
        self._failure = "it has not answered" if self._has_api else "spark.ui.enabled is false"
        self._reading: Future[SparkProgram] | None = None
        self._last: SparkProgram | None = None
        self._began = self._last_at = time.monotonic()

    def begin(self, threads: ThreadPoolExecutor) -> Future[SparkProgram] | None:
        if self._has_api and self._reading is None:
            self._began = time.monotonic()
            self._reading = threads.submit(self.driver.read)
        return self._reading

    def latest(self) -> SparkProgram | None:
        if (reading := self._reading) and reading.done():
            self._reading = None
            if error := reading.exception():
                self._failure = describe(error)
            else:
                self._last, self._last_at = reading.result(), self._began
        if self._last is None or (age := time.monotonic() - self._last_at) > _USEFUL_AGE:
            return None
        return self._last.model_copy(update={"is_stale": age > _SAFE_AGE})

    def without_driver(self, application: Application) -> SparkProgram:
        """The program's needs, as far as the master knows them."""
        cause = f"its driver's API cannot be read ({self._failure})"
        is_lasting = not self._has_api or time.monotonic() - self._last_at > _DRIVER_TIMEOUT
        program = SparkProgram(name=self.name, why_immovable=cause)
        if is_lasting:
            program.problem = f"{cause}, so its executors leave only when it releases them"
        try:
            program.loads = _requested(application)
        except ValueError as error:
            program.problem = f"no worker can have its profile: {describe(error)}"
        return program


def _requested(application: Application) -> dict[int, ProfileLoad]:
    default, loads = application.executor_resources(DEFAULT_PROFILE), {}
    for id, target in application.targets().items():
        executor = profile_of(application.executor_resources(id), {}, (default, {})).executor
        if application.max_cores:
            target = min(target, application.max_cores // int(executor.cores or 1))
        elif target == _UNLIMITED:  # Without dynamic allocation, a program asks for everything.
            target = 1
        loads[id] = ProfileLoad(executor=executor, wanted=target)
    return loads


class Watcher:
    """Owns the master, a watch on each of its programs, and the latest report."""

    def __init__(self, master: Master) -> None:
        self._master = master
        self._watches: dict[str, _Watch] = {}
        self._threads = ThreadPoolExecutor(max_workers=64)
        self._report = MasterReport(access=master.access)
        self._orders = MasterOrders()
        self._is_due = threading.Event()
        self._is_due.set()

    def report_for_ever(self, link: Link) -> None:
        try:
            while True:
                self._is_due.wait(_IDLE_INTERVAL)
                self._is_due.clear()
                orders = link.send("master", lambda: self._report)
                self._orders = MasterOrders.model_validate(orders)
        except Exception:  # A master that no longer reports would seem healthy, so it must exit.
            traceback.print_exc()
            os._exit(1)

    def look(self) -> None:
        applications, workers = self._master.state()
        self._watches = {a.id: self._watches.get(a.id) or _Watch(a) for a in applications}
        readings = [watch.begin(self._threads) for watch in self._watches.values()]
        wait(filter(None, readings), timeout=_INTERVAL)
        orders, self._orders = self._orders, MasterOrders()
        programs = {}
        for application in applications:
            watch = self._watches[application.id]
            if program := watch.latest():
                self._steer(application, watch, program, orders.executors.get(application.id, 0))
            programs[application.id] = program or watch.without_driver(application)
        names = sorted(map(name_in, workers))
        report = MasterReport(access=self._master.access, programs=programs, workers=names)
        is_due, self._report = programs or report != self._report, report
        if is_due:
            self._is_due.set()

    def _steer(
        self, application: Application, watch: _Watch, program: SparkProgram, least: int
    ) -> None:
        target = application.targets()[DEFAULT_PROFILE]
        # Left alone, a program without dynamic allocation would take every worker that opens.
        is_dynamic = watch.driver.settings.is_dynamic
        wanted = target if is_dynamic else program.loads[DEFAULT_PROFILE].wanted
        if least > max(target, application.default_executors()):
            # The master places the executor at once, so the target can be lowered again below.
            self._master.set_target(application, target := least)
        # The driver may have made a request of its own meanwhile, and would not repeat it.
        if wanted != target == application.targets()[DEFAULT_PROFILE]:
            self._master.set_target(application, wanted)


def run() -> None:
    try:
        _run()
    except Py4JJavaError as error:
        raise EbbtideError(f"Spark's master has failed: {error.java_exception}") from error
    except (Py4JError, ConnectionError) as error:
        raise EbbtideError("the JVM of Spark's master has exited") from error


def _run() -> None:
    link, stopping = Link("spark"), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    master = Master(own_address(), int(os.environ["PORT"]))
    watcher = Watcher(master)
    watcher.look()
    threading.Thread(target=watcher.report_for_ever, args=[link], daemon=True).start()
    while not stopping.wait(_INTERVAL):
        try:
            watcher.look()
        except Py4JJavaError:  # The master changes its objects while they are being read.
            traceback.print_exc()
    if applications := master.state()[0]:
        for application in applications:
            master.dismiss(application, "its Ebbtide pool has stopped")
        time.sleep(_INTERVAL)  # Spark sends these messages in the background.
