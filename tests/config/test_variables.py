import pytest

from ebbtide.config import parse
from tests.config.files import PATH, POOL, errors, loaded, pool_with, rules

SECRET = "hunter2-swordfish"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("${SET}", "value"),
        ("a${SET}b${SET}", "avaluebvalue"),
        ("${EMPTY}", ""),
        ("${SET:-other}", "value"),
        ("${EMPTY:-other}", "other"),
        ("${UNSET:-redis://h:1/2}", "redis://h:1/2"),
        ("${UNSET:-}", ""),
        ("$${SET}", "${SET}"),
        ("$SET $$ $", "$SET $$ $"),
        ("${YAML}", "a: [${SET}]\nb"),
    ],
)
def test_filling(written, expected):
    config = loaded(
        pool_with("env:", f"  A: {written}"), SET="value", EMPTY="", YAML="a: [${SET}]\nb"
    )
    assert config.pools["web"].template.env == {"A": expected}


def test_the_default_environment_is_that_of_the_process(monkeypatch):
    monkeypatch.setenv("FEWEST", "2")
    spec = parse(pool_with("min_replicas: ${FEWEST}"), PATH).pools["web"]
    assert spec.settings.min_replicas == 2


def test_every_run_is_left_to_the_shell_but_a_pool_named_run_is_not():
    text = """\
pools:
  run:
    run: [echo, "${A}", "$${B}"]
    max_replicas: ${MOST}
    busy_probe: {run: "test ${#A}"}
    rules: [{type: command, run: "echo ${A}", target: 1}]
"""
    spec = loaded(text, MOST="7").pools["run"]
    assert spec.settings.max_replicas == 7
    assert spec.template.run == ("echo", "${A}", "$${B}")
    assert spec.settings.busy_probe.run == "test ${#A}"
    assert spec.rules[0].run == "echo ${A}"


def test_an_anchor_that_nothing_uses_needs_no_variables():
    assert list(loaded("x-a: ${UNSET}\n" + POOL).pools) == ["web"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("${NOPE}", "the variable NOPE is not set; set it, or write ${NOPE:-default}"),
        ("${SURGE_LIMT}", "the variable SURGE_LIMT is not set; did you mean SURGE_LIMIT?"),
        ("${BYTES}", "the variable BYTES is not UTF-8 text; set it again"),
        ("${EMPTY}", "'max_surge' (from ${EMPTY}) must be a whole number, such as 4"),
        *(
            (
                written,
                "'${' does not start a variable; write ${NAME} or ${NAME:-default}, or $${ for "
                "'${'",
            )
            for written in ("${", "${}", "${A-1}", "${A:?unset}", "${A:-${SURGE_LIMIT}}")
        ),
    ],
)
def test_a_bad_variable_gives_one_error(written, expected):
    found = errors(pool_with(f"max_surge: {written}"), SURGE_LIMIT="1", EMPTY="", BYTES="\udcff")
    assert found == [f"5:16: {expected}"]


def test_variables_cannot_fill_the_memory():
    assert errors(pool_with("workdir: " + "${A}" * 200), A="a" * 100_000) == [
        "5:14: variables add more than 16 MiB; use shorter ones"
    ]


@pytest.mark.parametrize(
    "text",
    [
        *(pool_with(f"{key}: ${{A}}") for key in ("kind", "backend", "drain_order", "env")),
        pool_with("profile: ${A}") + "profiles: {a: {}}",
        "version: ${A}\n" + POOL,
        rules("type: ${A}"),
        rules('{type: rq, target: 1, url: "${A}"}'),
        rules(f'{{type: rq, target: 1, url: "http://:{SECRET}@host"}}'),
        rules(f"{{type: rq, target: 1, url:{SECRET}: 1}}"),
        rules(f"{{type: rq, target: 1, url: a,{SECRET}}}"),
        pool_with("env:", f"  TOKEN={SECRET}: 1"),
        pool_with("env:", f"  TOKEN: *{SECRET}"),
        pool_with("env:", f"  TOKEN: !{SECRET}"),
        pool_with("env:", f"  TOKEN: {SECRET}: a"),
        pool_with("env:", f'  TOKEN: "{SECRET}'),
    ],
)
def test_errors_show_no_secret(text):
    assert SECRET not in "\n".join(errors(text, A=SECRET))


def test_secrets_are_collected():
    text = pool_with(
        "env: {API_KEY: in-the-file, COLOUR: ordinary, OTHER: 'x${DB_PASSWORD}'}",
        "busy_probe: {path: /, headers: {Authorization: Bearer in-a-header}}",
        "readiness_probe: {run: check $CHECK_TOKEN}",
        "rules: [{type: rq, target: 1, url: '${URL}'}]",
    )
    config = loaded(
        text,
        DB_PASSWORD="in-a-variable",
        CHECK_TOKEN="for-the-shell",
        URL="redis://:in%2Fa-url@host",
        UNUSED_TOKEN="unused",
    )
    assert config.secrets == {
        "in-the-file",
        "in-a-variable",
        "Bearer in-a-header",
        "in-a-header",
        "for-the-shell",
        "in%2Fa-url",
        "in/a-url",
    }
    assert not any(secret in repr(config) for secret in config.secrets)
