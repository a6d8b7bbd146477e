"""Runs many seeds, replays one, or hunts the planted bugs."""

import argparse
import itertools
import json
import multiprocessing
import os
import sys
import time
from collections import Counter
from functools import partial

# The order of a set of strings follows from it, and it can only be set from outside.
if os.environ.get("PYTHONHASHSEED") != "0":
    os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})

from tests.simulation import runner
from tests.simulation.bugs import BUGS
from tests.simulation.schedule import EXTRAS, FIRST_EXTENDED, schedule_for

COMMAND = "python -m tests.simulation"


def main():
    parser = argparse.ArgumentParser(COMMAND, description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--seconds", type=int, default=10, help="of faults in each")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to use")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print this seed's timeline")
    parser.add_argument("--plant", choices=BUGS, help="put this bug into the controller")
    parser.add_argument("--hunt", choices=["first", "all"], help="catches to find for each bug")
    parser.add_argument("--json", action="store_true", help="print a line for each seed")
    options = parser.parse_args()
    if options.replay is not None:
        return replay(options)
    return hunt(options) if options.hunt else search(options)


def replay(options):
    outcome = runner.run(options.replay, options.seconds, options.plant, with_timeline=True)
    print(f"{outcome.timeline}{outcome.failure or 'no invariant was broken'}")
    print(f"history {outcome.digest}")
    return bool(outcome.failure)


def search(options):
    began, broken, steps, seconds = time.monotonic(), Counter(), 0, 0.0
    seeds = range(options.first, options.first + options.seeds)
    run = partial(runner.run, seconds=options.seconds, bug=options.plant)
    for outcome in _each(run, seeds, options.jobs):
        steps, seconds = steps + outcome.steps, seconds + outcome.seconds
        broken.update(filter(None, [outcome.invariant]))
        if options.json or outcome.failure:
            _show(outcome, options, options.plant)
    print(
        f"{len(seeds)} seeds, {steps} steps, {seconds / 3600:.1f} simulated hours in "
        f"{time.monotonic() - began:.0f} s; {broken.total()} failed {dict(broken) or ''}",
        file=sys.stderr,
    )
    return bool(broken)


def hunt(options):
    """Each bug in the seeds that have what it needs. It fails if one is never caught."""
    is_missed = False
    for name in [options.plant] if options.plant else BUGS:
        bug = BUGS[name]
        every = itertools.count(max(options.first, FIRST_EXTENDED * bool(bug.needs & {*EXTRAS})))
        suited = (s for s in every if bug.needs <= schedule_for(s, options.seconds).features())
        tried = caught = 0
        for seed in itertools.islice(suited, options.seeds):
            outcome = runner.run(seed, options.seconds, name)
            tried, caught = tried + 1, caught + (outcome.invariant == bug.invariant)
            if caught and options.hunt == "first":
                _show(outcome, options, name)
                break
        print(f"{name} breaks {bug.invariant!r} in {caught} of {tried} seeds", file=sys.stderr)
        is_missed |= not caught
    return is_missed


def _show(outcome, options, bug):
    plant = f" --plant {bug}" if bug else ""
    command = f"{COMMAND} --replay {outcome.seed} --seconds {options.seconds}{plant}"
    if options.json:
        print(json.dumps(outcome._asdict() | {"bug": bug, "replay": command}), flush=True)
    else:
        print(f"seed {outcome.seed}: {outcome.failure}\n    {command}", flush=True)


def _each(run, seeds, jobs):
    if jobs == 1:
        yield from map(run, seeds)
        return
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        yield from pool.imap(run, seeds, chunksize=10)


if __name__ == "__main__":
    sys.exit(main())
