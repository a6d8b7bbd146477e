"""How many jobs an evaluator gets beyond its free slots. Pure.

A report and its commit cost more than a command that ends in a millisecond. So an evaluator gets a
batch of such jobs, and hands in their results together. It gives back those that it has not begun
within a moment, so that none waits behind a job that turns out to be long.
"""

from ebbtide.evaluator.loop import PREFETCH_TIME

MOST_IN_A_BATCH = 16
"""The most jobs for one slot. If the evaluator dies, as many may be run a second time."""
SHORTEST_QUEUE = 100
"""This many due jobs are left to evaluators that have a free slot."""


def extra_jobs(free_slots: int, due: int, run_time: float | None) -> int:
    """`run_time` is how long the task definition's latest jobs have taken."""
    if run_time is None:
        return 0
    # Aim for half of `PREFETCH_TIME`, so that a batch seldom has to be given back.
    in_a_batch = min(int(PREFETCH_TIME / 2 / max(run_time, 1e-6)), MOST_IN_A_BATCH)
    return max(min(free_slots * (in_a_batch - 1), due - free_slots - SHORTEST_QUEUE), 0)
