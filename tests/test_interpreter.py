"""What keeps a busy controller's pauses short."""

import subprocess
import sys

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
