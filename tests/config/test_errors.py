"""What a file says is wrong: the exact place and words."""

import pytest

from tests.config.files import POOL, errors, pool_with, rules

NOT_A_MAP = "must be a map; write 'key: value' lines below it, or {key: value}"
NOT_A_NAME = "must be 1 to 63 letters, digits, '-', '_' or '.', and start with a letter or digit"
NOT_ONE_VALUE = "must be one value, not a list or a map; if it is text, put it in quotes"
OFFICE = "type: cron, start: 0 9 * * *, end: 0 17 * * *"

CASES = [
    ("# nothing\n", "1:1: the file is empty; write 'pools:', or run 'ebbtide init'"),
    ("- a\n", "1:1: the file must be a map; begin it with 'pools:'"),
    ("pool: {}\n", "1:1: unknown key 'pool'; did you mean 'pools'?"),
    ("pools: []\n", f"1:1: 'pools' {NOT_A_MAP}"),
    ("pools:\n  a:\n", "2:3: pool 'a' is empty; indent its keys"),
    ("pools:\n  a: 3\n", f"2:3: pool 'a' {NOT_A_MAP}"),
    (POOL.replace("web", "../x"), f"2:3: the pool name '../x' {NOT_A_NAME}"),
    ("version: 2\n" + POOL, "1:10: 'version' must be 1, the only one that this release reads"),
    ("backend: locl\n" + POOL, "1:10: unknown backend 'locl'; did you mean 'local'?"),
    (POOL + "rules: []\n", "5:1: unknown key 'rules'; it belongs to a pool"),
    ("pools:\n  a: {run: x}\n", "2:3: pool 'a' has no 'max_replicas'; add it"),
    (
        "pools:\n  a: {max_replicas: 1, run: }\n",
        "2:3: pool 'a' has no 'run'; add the command that starts a worker",
    ),
    (POOL.replace("run", "rnu"), "3:5: unknown key 'rnu'; did you mean 'run'?"),
    (
        POOL.replace("max_replicas", "maxReplicas"),
        "4:5: unknown key 'maxReplicas'; did you mean 'max_replicas'?",
    ),
    (pool_with("min_replica:"), "5:5: unknown key 'min_replica'; did you mean 'min_replicas'?"),
    (pool_with("target: 1"), "5:5: unknown key 'target'; it belongs to a rule, under 'rules'"),
    (pool_with("kind: worker"), "5:11: unknown kind 'worker'; did you mean 'workers'?"),
    (
        pool_with("min_replicas: 4"),
        "4:19: 'max_replicas' is below 'min_replicas'; raise it, or lower the minimum",
    ),
    (pool_with("min_replicas: -1"), "5:19: 'min_replicas' cannot be negative; write 0 or more"),
    (pool_with("min_replicas: true"), "5:19: 'min_replicas' must be a whole number, such as 4"),
    (
        pool_with("stop_timeout: 5 minutes"),
        "5:19: 'stop_timeout' must be a duration, such as 250ms, 30s, 5m or 1h30m",
    ),
    (pool_with("drain_order: new"), "5:18: 'drain_order' must be 'newest' or 'oldest'"),
    (pool_with("finishes_on_sigterm: 2"), "5:26: 'finishes_on_sigterm' must be true or false"),
    (pool_with("env: [A=b]"), f"5:5: 'env' {NOT_A_MAP}"),
    (pool_with("env: {A: }"), "5:11: 'A' has no value; write one, or \"\" for empty text"),
    (pool_with("env: {A: [b]}"), f"5:11: 'A' {NOT_ONE_VALUE}"),
    (
        pool_with("env: {A-B: c}"),
        "5:11: 'A-B' is not a variable name; use letters, digits and '_'",
    ),
    (
        pool_with("busy_probe: busy"),
        "5:17: 'busy_probe' must start with '/'; for a command write {run: COMMAND}",
    ),
    (pool_with("busy_probe: {pth: /x}"), "5:18: unknown key 'pth'; did you mean 'path'?"),
    (
        pool_with("busy_probe: {path: /x, run: y}"),
        "5:5: 'busy_probe' needs either 'path' or 'run'; write exactly one of them",
    ),
    (
        pool_with("profile: gpu"),
        "5:14: 'profile' names a profile, but the file has none; add it under 'profiles'",
    ),
    (
        pool_with("profile: gpus") + "profiles: {gpu: {}}",
        "5:14: unknown profile 'gpus'; did you mean 'gpu'?",
    ),
    (
        pool_with("profile: a") + "profiles: {a: {task: {cpus: 2}, executor: {cores: 1}}}",
        "6:29: 'cpus' is more than the executor has; lower it",
    ),
    (
        pool_with("profile: a") + "profiles: {a: {task: {cpus: 2}}}",
        "5:14: 'profile' has no executor of its own, and task(cpus=2) does not fit the default "
        "profile's executor(cores=1): task.cpus is more than the executor has; lower it",
    ),
    (pool_with("profile: a") + "profiles: [a]", f"6:1: 'profiles' {NOT_A_MAP}"),
    (
        POOL + "profiles: {a: {executor: {resources: {gpu: {amont: 1}}}}}",
        "5:45: unknown key 'amont'; did you mean 'amount'?",
    ),
    (pool_with("rules: {type: rq}"), "5:5: 'rules' must be a list; start each rule with '- '"),
    (rules("rq"), f"6:9: a rule {NOT_A_MAP}"),
    (rules("{type: reds}"), "6:16: unknown rule type 'reds'; did you mean 'redis'?"),
    (rules("{type: rq}"), "6:9: this rq rule has no 'target'; add it"),
    (rules("{type: rq, target: 0}"), "6:28: 'target' must be more than 0"),
    (rules("{type: rq, target: .nan}"), "6:28: 'target' must be a finite number, such as 5 or 0.5"),
    (rules("{type: rq, target: 1, queue: [a, [b]]}"), f"6:42: item 2 of 'queue' {NOT_ONE_VALUE}"),
    (rules("{type: redis, target: 1, kye: a}"), "6:34: unknown key 'kye'; did you mean 'key'?"),
    (
        rules("{type: rq, target: 1, name: a}", "{type: rq, target: 2, name: a}"),
        "7:37: 'name' is taken by the rule on line 6; choose another",
    ),
    (
        rules("{type: cron, start: 0 9 * * *, min_replicas: 1}"),
        "6:9: this cron rule would never end; add 'end', or a second rule with only 'start' to "
        "take over",
    ),
    (
        rules("{type: cron, start: 0 9 * * *, ende: 0 17 * * *, min_replicas: 1}"),
        "6:40: unknown key 'ende'; did you mean 'end'?",
    ),
    (
        rules("{type: cron, start: '@daily', end: 0 0 * * *, min_replicas: 1}"),
        "6:44: 'end' is the same as 'start', so the rule is never active; change one",
    ),
    (
        rules(f"{{{OFFICE}}}"),
        "6:9: this cron rule changes nothing; add 'min_replicas' or 'max_replicas'",
    ),
    (
        rules(f"{{{OFFICE}, min_replicas: 1, timezone: Berlin}}"),
        "6:84: 'timezone' is not a known time zone; did you mean 'Europe/Berlin'?",
    ),
]


@pytest.mark.parametrize(("text", "expected"), CASES, ids=[case[1][:50] for case in CASES])
def test_one_mistake_gives_one_error(text, expected):
    assert errors(text) == [expected]


def test_all_errors_come_at_once_in_file_order():
    text = """\
pools:
  a:
    rules:
      - {type: cron, timezone: Mars/Olympus, start: 0 9 * * *, min_replicas: 1}
      - {target: 1}
    max_replicas: -1
    run: x
    run: y
    colour: blue
  b: {run: x, max_replicas: "${UNSET}", profile: huge}
profiles:
  small: {executor: {memory: lots}}
colour: red
"""
    assert [error.split(";")[0] for error in errors(text)] == [
        "4:9: this cron rule would never end",
        "4:32: 'timezone' is not a known time zone",
        "5:9: this rule has no 'type'",
        "6:19: 'max_replicas' cannot be negative",
        "8:5: duplicate key 'run', on lines 7 and 8",
        "9:5: unknown key 'colour'",
        "10:29: the variable UNSET is not set",
        "10:50: unknown profile 'huge'",
        "12:30: 'memory' must be an amount of memory, such as 512m, 6g or 1.5Gi",
        "13:1: unknown key 'colour'",
    ]


def test_a_mistake_under_an_anchor_is_reported_once_where_it_is_written():
    text = "x-a: &a {run: x, max_replicas: many}\npools: {a: *a, b: {<<: *a}}"
    assert errors(text) == ["1:32: 'max_replicas' must be a whole number, such as 4"]


def test_an_unknown_kind_hides_neither_common_mistakes_nor_blames_its_own_keys():
    found = errors(pool_with("kind: nonesuch", "its_own_key: 1", "max_surge: -1"))
    assert [error.split(";")[0] for error in found] == [
        "5:11: unknown kind 'nonesuch'",
        "7:16: 'max_surge' cannot be negative",
    ]
