"""How a file is spelled: encodings, JSON, anchors, and the slips that people make."""

import json

import pytest
import yaml

from tests.config.files import POOL, SAMPLE, errors, loaded, pool_with, rules

TEXT = SAMPLE.read_text(encoding="utf-8")
DATA = yaml.safe_load(TEXT)

SPELLINGS = {
    **{
        f"{encoding}{name}": (mark + TEXT).encode(encoding)
        for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
        for name, mark in (("", ""), (" with a mark", "\ufeff"))
    },
    "text with a mark": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "trailing tabs": TEXT.replace("\n", "\t\n"),
    "tabs after colons": TEXT.replace(": ", ":\t"),
    "document markers": f"%YAML 1.2\n---\n{TEXT}---\n",
    "quoted numbers": TEXT.replace("replicas: 4", 'replicas: "4"').replace(": 10,", ": '10',"),
    "JSON": json.dumps(DATA, indent=2, ensure_ascii=False),
    "JSON on one line": json.dumps(DATA, separators=(",", ":")),
    "JSON with tabs": "\t" + json.dumps(DATA, indent="\t", separators=(",", ":\t")) + "\t\n",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_loads_like_the_clean_file(name):
    assert loaded(SPELLINGS[name]).pools == loaded(TEXT).pools


@pytest.mark.parametrize("text", ["1.10", "no", "17:00", "007", "2026-01-01", "0x10", "1e3", "é"])
def test_values_stay_as_they_were_typed(text):
    assert loaded(pool_with("env:", f"  A: {text}")).pools["web"].template.env == {"A": text}


def test_json_escapes():
    spec = loaded(pool_with(r'env: {"A": "\ud83c\udf0a\/"}')).pools["web"]
    assert spec.template.env == {"A": "\U0001f30a/"}


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    text = """\
x-a: &a {run: a, min_replicas: 1, max_surge: 5}
x-b: &b {run: b, max_replicas: 9, spare_replicas: 2}
pools:
  web: {min_replicas: 3, <<: [*a, *b], max_surge: }
"""
    settings = loaded(text).pools["web"].settings
    assert (settings.run, settings.min_replicas, settings.max_replicas) == ("a", 3, 9)
    assert settings.max_surge == 1


STAR = 'a value that starts with * is an alias; put it in quotes, as in "*/5 * * * *"'
NBSP = "there is an invisible character here (U+00A0, no-break space); remove it, or type a plain "
NBSP += "space"
STRAY = "this is not 'key: value'; inside { }, quote a value that has a comma, and put a space "
STRAY += "after each ':'"

CASES = [
    (pool_with("run: y"), "5:5: duplicate key 'run', on lines 3 and 5; keep one of them"),
    (
        pool_with("<<: {}", "<<: {}"),
        "6:5: duplicate key '<<', on lines 5 and 6; write one, as <<: [*a, *b]",
    ),
    (pool_with("<<: 3"), "5:5: '<<' merges maps; write <<: *name or <<: [*a, *b]"),
    ("x-a: &a [*a]", "1:10: this alias is inside its own anchor; remove it"),
    (
        "x-a: &base {}\npools: *bse",
        "2:8: this alias has no anchor before it; did you mean '*base'?",
    ),
    ("a: " + "[" * 500, "1:35: this is nested more than 32 levels deep; flatten it"),
    (
        "a: &a " + "[" * 20 + "]" * 20 + "\nb: " + "[" * 20 + "*a" + "]" * 20,
        "2:24: this is nested more than 32 levels deep; flatten it",
    ),
    (
        pool_with("workdir: !env HOME"),
        "5:14: tags are not supported; remove it, or put the value in quotes",
    ),
    (f"{POOL}---\n{POOL}", "5:1: a second document starts here; put all pools under one 'pools'"),
    ("pools:\n\tweb: {}", "2:1: YAML does not allow a tab here; use spaces"),
    (rules("{type: cron, start: */5 * * * *}"), f"6:29: {STAR}"),
    (rules("start: */5 * * * *"), f"6:16: {STAR}"),
    (rules("start: * * * * *"), f"6:16: {STAR}"),
    (rules("start: @daily"), "6:16: a value cannot start with this character; put it in quotes"),
    (rules("{type: cron, start: 0 9,17 * * *}"), f"6:33: {STRAY}"),
    (rules("{type: rq, target:1}"), f"6:20: {STRAY}"),
    (
        rules("{type: rq, url: ${URL}}"),
        '6:25: inside { } or [ ] a variable needs quotes; write "${NAME}"',
    ),
    (
        rules("{type: rq, target: 1, queue: \u201ca\u201d}"),
        "6:38: curly quotes do not quote; write straight ones (\" or ')",
    ),
    ("pools:\n\u00a0\u00a0web: {}", f"2:1: {NBSP}"),
    ("version:\u00a01\n" + POOL, f"1:9: {NBSP}"),
    (rules("{type: rq"), "6:9: this bracket is never closed; add the '}'"),
    (pool_with('workdir: "a'), "5:14: this quote is never closed; add the closing one"),
    (
        pool_with(r'workdir: "C:\data"'),
        "5:18: this is not a valid escape; double the backslash, or use single quotes",
    ),
    (
        pool_with(r'workdir: "\ud800"'),
        "5:14: a \\u escape here is half of a pair; add the other half",
    ),
    (
        pool_with(r'workdir: "\UFFFFFFFF"'),
        "5:17: this is not a valid escape; double the backslash, or use single quotes",
    ),
    (pool_with("min_replicas = 1"), "5:5: this is not 'key: value'; add ': ' after a key"),
    (
        pool_with(" env: {}"),
        "5:9: unexpected ':'; quote a value that contains ': ', or if this is a key, line it up "
        "with the keys beside it",
    ),
    (
        pool_with("workdir: {{ .Values.dir }}"),
        "5:15: a key must be text; if this is a {{ template }}, render the file first",
    ),
    ('{\n  // none yet\n  "pools": {}}', "2:3: this is not a comment; start one with '#'"),
    (f"```yaml\n{POOL}```", "1:1: this is a Markdown fence; remove it, and the closing one"),
    (f"{POOL}<<<<<<< HEAD\n    a: b\n", "5:1: this marks a merge conflict; resolve it"),
    (
        f"{POOL}# café".replace("\n", "\r\n").encode("cp1252"),
        "5:6: this is not UTF-8 text (Windows-1252 or Latin-1, perhaps); save the file as UTF-8",
    ),
    (POOL.encode("utf-16")[:-1], "4:20: this is not UTF-16-LE text; save the file as UTF-8"),
    (POOL + "\x1a", "5:1: the character U+001A is not text; remove it"),
]


@pytest.mark.parametrize(("data", "expected"), CASES, ids=[case[1][:50] for case in CASES])
def test_a_slip_is_named(data, expected):
    assert errors(data) == [expected]


@pytest.mark.parametrize(("seed", "levels"), [("a", 12), ("a" * 100_000, 3)], ids=["many", "long"])
def test_aliases_that_multiply_are_refused_before_they_expand(seed, levels):
    lines = [f"x-0: &a0 {seed}"]
    lines += [f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(levels)]
    (error,) = errors("\n".join(lines))
    assert "with its aliases expanded, the file has more than 1000000 values or 16 MiB" in error
