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

def dies_old():
    cycle = Cycle()
    gc.collect()
    return weakref.ref(cycle)

def work():
    # This is enough to make Python begin a full collection by itself.
    return [[] for _ in range(300_000)]

collector, later = interpreter.Collector(), interpreter.BETWEEN_COLLECTIONS + 1
now, garbage = time.monotonic(), dies_old()
collector.check(now, is_idle=False)
work()
assert not garbage(), "a small heap was not left to Python"

ballast = [object() for _ in range(interpreter.LARGE_HEAP + 10_000)]
garbage = dies_old()
collector.check(now, is_idle=True)
work()
collector.check(now + later, is_idle=False)
assert garbage(), "collected too soon, or while busy"
collector.check(now + later, is_idle=True)
assert not garbage(), "not collected in a lull"

garbage, more = dies_old(), [object() for _ in range(2 * sys.getallocatedblocks())]
collector.check(now + 2 * later, is_idle=False)
assert not garbage(), "not collected when the heap had doubled"
"""


def test_a_large_heap_is_collected_in_a_lull_or_once_it_has_doubled():
    subprocess.run([sys.executable, "-c", SWEEPS], check=True)
