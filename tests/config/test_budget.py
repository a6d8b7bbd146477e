import pytest

from tests.config.files import errors, loaded

PROFILES = "profiles: {big: {executor: {cores: 2, memory: 4g, resources: {gpu: 1}}}}\n"


def file(budget, **pools):
    lines = (f"  {n}: {{run: x, max_replicas: 9, profile: big, {k}}}\n" for n, k in pools.items())
    return f"budget: {budget}\n{PROFILES}pools:\n{''.join(lines)}"


def window(start, end):
    return f"rules: [{{type: cron, start: 0 {start} * * 1, end: 0 {end} * * 1, min_replicas: 3}}]"


def test_amounts_are_exact_and_memory_has_units():
    capacity = loaded(file("{cores: 2.5, memory: 64g, gpu: 4}", a="")).controller.capacity
    assert capacity == {"cores": 2.5, "memory": 65536, "gpu": 4}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            file("{gpu: 4}", a="min_replicas: 3", b="min_replicas: 2"),
            "1:15: 'gpu' is less than the 5 that the minimums need (a 3, b 2); raise it",
        ),
        (file("{memory: 8g}", a="min_replicas: 2"), "less than the 9010m that the minimums need"),
        (
            file("{gpu: 4}", a=window(9, 17), b=window(16, 20)),
            "the 6 that the minimums need on Monday 03 January at 16:00 UTC (a 3, b 3)",
        ),
        (file("{gpus: 4}", a=""), "'gpus' is in no profile, so it would cap nothing; did you mean"),
        (file("{gpu: -1}", a=""), "'gpu' cannot be negative"),
        (file("{gpu: lots}", a=""), "'gpu' must be a finite number"),
        (file("4", a=""), "'budget' must be a map"),
        (file("{gpu: 4}", a="weight: 0"), "'weight' must be more than 0"),
        (file("{gpu: 4}", a="priority: high"), "'priority' must be a whole number"),
        (
            "budget: {cores: 4}\npools:\n  a: {kind: jobs, backend: keda, image: x,"
            " max_replicas: 1, keda: {trigger: prometheus, server: 'http://127.0.0.1:9090'}}",
            "'trigger' lets KEDA set the count without regard to 'budget'",
        ),
    ],
)
def test_mistakes(text, expected):
    [error] = errors(text)
    assert expected in error


def test_windows_that_never_meet_may_use_the_same_capacity():
    assert not loaded(file("{gpu: 4}", a=window(9, 17), b=window(17, 20))).warnings


def test_it_warns_of_what_it_cannot_cap_and_of_workers_that_cannot_start():
    text = file("{cores: 1, memory: 9g, abaqus: 2}", a="") + "  b: {run: x, max_replicas: 1}"
    assert [warning.message for warning in loaded(text).warnings] == [
        "no profile has 'abaqus', so it caps nothing yet",
        "no worker of pool 'a' can start: one needs more cores than the budget",
        "pool 'b' has no profile with 'memory', so its memory is not counted",
    ]
