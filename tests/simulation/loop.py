"""An event loop on virtual time, shared by processes that can be frozen or killed.

Every callback belongs to the process in whose context it was scheduled. Killing a process only
stops its callbacks from running, so no `finally` of it is ever reached: as after `kill -9`.
"""

import asyncio
import contextlib
import contextvars
import heapq
import itertools
from collections import deque

_OWNER = contextvars.ContextVar("owner", default=None)
SPINNING = 3000
"""Callbacks in one instant."""


class Violation(Exception):
    def __init__(self, invariant, text):
        super().__init__(f"{invariant}: {text}")
        self.invariant = invariant


class _Handle:
    __slots__ = ("args", "callback", "context")

    def __init__(self, callback, args, context):
        self.callback, self.args = callback, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = None


class Process:
    def __init__(self, loop, name):
        self.loop, self.name = loop, name
        self.alive = True
        self.parked = None
        """While it is frozen, the callbacks that have come due."""
        self.fuse = None
        """It dies after this many more callbacks."""
        self.cut_until = 0.0
        self._troubles = []
        self._context = contextvars.Context()
        self._context.run(_OWNER.set, self)

    def spawn(self, coroutine):
        task = self.loop.create_task(coroutine, context=self._context.copy())
        task.add_done_callback(self.loop.expect_success, context=contextvars.Context())
        return task

    def later(self, delay, callback, *args):
        return self.loop.call_later(delay, callback, *args, context=self._context)

    def die(self):
        self.alive = False

    def freeze(self, seconds):
        if self.parked is None:
            self.parked = []
            self.troubled(seconds)
            self.loop.call_later(seconds, self._thaw, context=contextvars.Context())

    def cut_off(self, seconds):
        self.cut_until = max(self.cut_until, self.loop.now + seconds)
        self.troubled(seconds)

    def troubled(self, seconds):
        self._troubles.append((self.loop.now, self.loop.now + seconds))

    def trouble_since(self, time):
        """For how long it could not be heard, through no fault of the controller's."""
        now = self.loop.now
        return sum(max(0.0, min(end, now) - max(start, time)) for start, end in self._troubles)

    def _thaw(self):
        self.loop.ready.extend(self.parked)
        self.parked = None


class Loop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0
        self.steps = 0
        self.ready = deque()
        self.failure = None
        self._timers = []
        self._order = itertools.count()
        # Or the garbage collector would run a dead task's `finally`, at a time of its own.
        self._tasks = []

    def run(self, coroutine):
        """Until it is done, or until the first failure."""
        asyncio._set_running_loop(self)
        try:
            main = Process(self, "world").spawn(coroutine)
            while not (main.done() or self.failure):
                if not self.ready:
                    self.now, _, handle = heapq.heappop(self._timers)
                    self.ready.append(handle)
                self._run_one_instant()
            self.expect_success(main)
        finally:
            self._discard_tasks()
            asyncio._set_running_loop(None)

    @property
    def owner(self):
        """The process whose callback is running."""
        return _OWNER.get()

    def fail(self, error):
        self.failure = self.failure or error

    def expect_success(self, task):
        if task.done() and not task.cancelled() and task.exception():
            self.fail(task.exception())

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        self.ready.append(handle := _Handle(callback, args, context))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = _Handle(callback, args, context)
        heapq.heappush(self._timers, (max(when, self.now), next(self._order), handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        self._tasks.append(task := asyncio.Task(coro, loop=self, context=context))
        return task

    def run_in_executor(self, executor, function, *args):
        """An executor here is a function that says how long the next wait is."""
        future = self.create_future()

        def finish(settle, outcome):
            if not future.done():
                settle(outcome)

        def work():
            try:
                outcome = future.set_result, function(*args)
            except Exception as error:
                outcome = future.set_exception, error
            self.call_later(executor(), finish, *outcome)

        self.call_later(executor(), work)
        return future

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Only the garbage collector calls it. `_discard_tasks` looks for what it would say."""

    def _run_one_instant(self):
        ready, limit = self.ready, self.steps + SPINNING
        while ready and not self.failure:
            handle = ready.popleft()
            if handle.callback is None or not (owner := handle.context.get(_OWNER, self)).alive:
                continue
            if owner.parked is not None:
                owner.parked.append(handle)
                continue
            self.steps += 1
            try:
                handle.context.run(handle.callback, *handle.args)
            except Exception as error:
                self.fail(error)
            if owner.fuse is not None:
                owner.fuse -= 1
                if owner.fuse <= 0:
                    owner.die()
            if self.steps > limit:
                self.fail(Violation("converges", f"{owner.name} spins without time passing"))

    # For callbacks that are no process's.
    name, alive, parked, fuse = "the world", True, None, None

    def _discard_tasks(self):
        for task in self._tasks:
            if task._log_traceback:  # It raised, and nobody has looked.
                self.expect_success(task)
        failure = self.failure
        for task in self._tasks:
            while not task.done() and task.get_coro().cr_frame:
                with contextlib.suppress(Exception):
                    task.get_coro().close()
        self.failure = failure
