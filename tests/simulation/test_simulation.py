"""Each runs in a process of its own, since the simulation fixes the order of sets for good."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.simulation.schedule import EXTRAS, FAULTS, FIRST_EXTENDED, STYLES, schedule_for

pytestmark = [pytest.mark.xdist_group("simulation"), pytest.mark.timeout(600)]

SEEDS, SECONDS = 200, 8
FIRST = FIRST_EXTENDED - SEEDS // 4
"""So that a quarter of the seeds have only the basic features."""
END = FIRST + SEEDS


@pytest.fixture(scope="module")
def simulate(pytestconfig):
    def run(*arguments, **variables):
        return subprocess.run(
            [sys.executable, "-m", "tests.simulation", "--jobs", "1", *map(str, arguments)],
            cwd=pytestconfig.rootpath,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )

    return run


def outcomes(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def searched(simulate):
    done = simulate("--first", FIRST, "--seeds", SEEDS, "--seconds", SECONDS, "--json")
    assert len(outcomes(done)) == SEEDS, done.stderr
    return outcomes(done)


@pytest.fixture(scope="module")
def hunted(simulate):
    return simulate("--hunt", "first", "--seconds", SECONDS, "--json")


def test_no_seed_breaks_an_invariant(searched):
    failed = [f"{each['failure']}\n    {each['replay']}" for each in searched if each["failure"]]
    assert not failed, "\n".join(failed)


def test_those_seeds_have_every_kind_and_fault():
    features = set().union(*(schedule_for(seed, SECONDS).features() for seed in range(FIRST, END)))
    styles = {style for each in STYLES.values() for style in each}
    assert features >= {*STYLES, *styles, *FAULTS, *EXTRAS, "budget", "reload"}


def test_the_first_seeds_have_only_the_basic_features():
    for seed in range(FIRST_EXTENDED):
        assert not schedule_for(seed, SECONDS).features() & {*EXTRAS}


def test_a_seed_has_the_same_history_in_another_process(simulate, searched):
    # One of each kind, and without the seeds that ran before them.
    again = ("--first", END - 5, "--seeds", 5, "--seconds", SECONDS, "--json")
    assert outcomes(simulate(*again, PYTHONHASHSEED="12345")) == searched[-5:]
    assert len({each["digest"] for each in searched}) == SEEDS


def test_each_planted_bug_is_caught(hunted):
    assert hunted.returncode == 0, hunted.stderr
    broken = {each["invariant"] for each in outcomes(hunted)}
    assert broken == {
        "holds",
        "bounds",
        "budget",
        "jobs",
        "exclusive",
        "converges",
        "timeout",
        "leader",
    }


def test_a_failure_replays_with_the_command_that_it_prints(simulate, hunted):
    caught = outcomes(hunted)[0]
    done = simulate(*shlex.split(caught["replay"])[3:])
    assert done.returncode == 1
    assert "FAULT crash controller" in done.stdout
    assert done.stdout.endswith(f"{caught['failure']}\nhistory {caught['digest']}\n")
