"""What keeps a busy controller's pauses short."""

import contextlib
import selectors
import socket
import subprocess
import sys
from collections import Counter

from ebbtide.app.selector import IN_A_TURN, FairSelector

# In a process of its own, since it changes the collector of the whole interpreter.
SWEEPS = """
import gc, sys, time, weakref
from ebbtide.app import interpreter

class Cycle:
    def __init__(self):
        self.itself = self

def dies_frozen():
    cycle = Cycle()
    gc.collect()
    return weakref.ref(cycle)

interpreter.LONG_PAUSE = -1
collector, later = interpreter.Collector(), interpreter.BETWEEN_SWEEPS + 1
gc.callbacks.append(collector.follow)
now, garbage = time.monotonic(), dies_frozen()
gc.collect()
collector.check(now, is_idle=True)
collector.check(now + later, is_idle=False)
assert garbage(), "swept too soon, or while busy"
collector.check(now + later, is_idle=True)
assert not garbage(), "not swept in a lull"

garbage, ballast = dies_frozen(), [object() for _ in range(2 * sys.getallocatedblocks())]
collector.check(now + 2 * later, is_idle=False)
assert not garbage(), "not swept when the heap had doubled"
"""


def test_cycles_that_die_frozen_are_swept_in_a_lull_or_once_the_heap_has_doubled():
    subprocess.run([sys.executable, "-c", SWEEPS], check=True)


def test_busy_sockets_take_turns_and_a_newcomer_goes_first():
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(FairSelector())

        def add(name):
            ours, theirs = map(stack.enter_context, socket.socketpair())
            theirs.send(b"never read")
            selector.register(ours, selectors.EVENT_READ, name)

        def turn():
            return [key.data for key, _ in selector.select(0)]

        for number in range(4 * IN_A_TURN):
            add(number)
        served = Counter(name for _ in range(8) for name in turn())
        assert served == dict.fromkeys(range(4 * IN_A_TURN), 2)
        add("newcomer")
        assert turn()[0] == "newcomer"
