"""The real command, short of memory and of time, refuses a file beyond each limit."""

import gzip
import json
import resource

import pytest

from ebbtide.config import document, loading, syntax
from tests.support.fuzzing import LONG
from tests.support.project import Project

MIB = 2**20
MEMORY = 768 * MIB
CPU_SECONDS = 60
"""Only against a hang."""
POOL = "pools: {p: {run: x, max_replicas: 1, %s}}\n"
SIMULATE = "simulate service.yaml --service-time 1s --trace"
SWEEP = "submit --project p --task-definition t --sweep given -- echo {a}"
KEDA = "apiVersion: keda.sh/v1alpha1\nkind: ScaledObject\n"


def zeros(size):
    return lambda file: file.truncate(size)


def aliases(leaf):
    """Each level repeats the one before nine times."""
    levels = (f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    return f"x-0: &a0 {leaf}\n" + "".join(levels)


def merges():
    levels = (f"x-{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}], k{n}: *a{n}}}\n" for n in range(28))
    return "x-0: &a0 {k: v}\n" + "".join(levels)


def rule(**keys):
    return POOL % f"rules: [{json.dumps({'target': 1, **keys})}]"


def scenario(workers=(), tenants=(), **keys):
    return json.dumps({"workers": list(workers), "tenants": list(tenants), **keys})


def named(count, **keys):
    return ({"name": f"n{n}", **{key: of(n) for key, of in keys.items()}} for n in range(count))


ALWAYS = (
    *("size", "aliases", "aliased text", "dashes", "braces", "import's aliases"),
    *("place's size", "place's depth", "line", "rows", "sweep's depth"),
    *("values and a tab", "sweep's line", "sweep's columns"),
)
"""Each case takes a process, so the others are left to the long run."""


def case(name, command, content, cause):
    return pytest.param(command, content, cause, id=name, marks=[LONG] * (name not in ALWAYS))


CASES = [
    case("size", "validate", zeros(8 * 2**30), f"larger than {loading.MAX_BYTES >> 20} MiB"),
    case("aliases", "validate", lambda: aliases("x"), f"more than {syntax.MAX_VALUES} values"),
    case("aliased text", "validate", lambda: aliases("x" * 10_000), "16 MiB of text"),
    case("merges", "validate", merges, "with its aliases expanded"),
    case("brackets", "validate", lambda: "x-a: " + "[" * 100_000, "32 levels"),
    case("dashes", "validate", lambda: "x-a:\n" + "- " * MIB, "32 levels"),
    case("a giant line", "validate", lambda: POOL % ("x" * 2 * MIB), "given:1:"),
    case("values", "validate", lambda: "x-a: [" + "0," * 7 * MIB + "]", "values"),
    case("values and a tab", "validate", lambda: "x-a:\t[" + "0," * 2 * MIB, "1000000 values"),
    case(
        "pools",
        "validate",
        lambda: "pools:\n" + "".join(f" p{n}:\n" for n in range(document.MAX_NAMES + 1)),
        f"more than {document.MAX_NAMES} pools",
    ),
    case("rules", "validate", lambda: POOL % f"rules: [{'{type: event},' * 201}]", "200"),
    case("count", "validate", lambda: POOL % "max_surge: 100001", "at most 100000"),
    case("duration", "validate", lambda: POOL % "stop_timeout: 367d", "at most 366d"),
    case("errors", "validate", lambda: "".join(f"k{n}: 1\n" for n in range(1100)), "1000"),
    case("formula", "validate", lambda: rule(type="formula", expression="-" * 2001), "2000"),
    case("cron", "validate", lambda: rule(type="cron", start="1," * 250 + "2 * * * *"), "cron ex"),
    case("selector", "validate", lambda: rule(type="kubernetes_pods", selector="a" * 8193), "8192"),
    case("glob", "validate", lambda: rule(type="object_storage", glob="x" * 1025), "1024"),
    case("braces", "validate", lambda: rule(type="object_storage", glob="{a,b}" * 200), "100 alt"),
    case("import's size", "import", zeros(8 * 2**30), "larger than"),
    case("import's aliases", "import", lambda: KEDA + aliases("x"), "aliases expanded"),
    case("import's depth", "import", lambda: KEDA + "spec: " + "[" * MIB, "32 levels"),
    case("place's size", "place", zeros(8 * 2**30), "larger than 32 MiB"),
    case("place's depth", "place", lambda: "[" * MIB, "nested"),
    case("place's aliases", "place", lambda: aliases("x"), "aliases expanded"),
    case(
        "zones", "place", lambda: scenario(named(51, zone=str, capacity=lambda _: 1)), "at most 50"
    ),
    case("workers", "place", lambda: scenario(named(100_001)), "at most 100000"),
    case("place's values", "place", lambda: '{"a": [' + "0," * 15 * MIB, "4000000 values"),
    case(
        "tenants",
        "place",
        lambda: scenario(tenants=named(200_001, vreplicas=lambda _: 1)),
        "at most 200000",
    ),
    case(
        "vreplicas",
        "place",
        lambda: scenario(tenants=named(21, vreplicas=lambda _: 100_000)),
        "at most 2000000",
    ),
    case(
        "selectors",
        "place",
        lambda: scenario(tenants=named(201, vreplicas=int, node_selector=lambda n: {"a": f"{n}"})),
        "at most 200",
    ),
    case("line", SIMULATE, lambda: "time\n" + "1" * (MIB + 1), "1,048,576 characters"),
    case("columns", SIMULATE, lambda: ("1," * 1001 + "1\n") * 3, "1000 columns"),
    case("rows", SIMULATE, lambda: gzip.compress(b"1\n" * 11_000_000, 1), "10,000,000 rows"),
    case("requests", SIMULATE, lambda: "time,count\n0,9e6\n60,9e6\n", "limit is 10,000,000"),
    case("span", SIMULATE, lambda: "time\n2030-01-01\n2031-01-03\n", "spans more than 366d"),
    case("trace's duration", SIMULATE, lambda: "time,duration_s\n0,2700000\n1,1\n", "30d"),
    case("trace's depth", SIMULATE, lambda: "[" * MIB, "nested"),
    case("document", SIMULATE, lambda: b"[" + b"1," * 65 * MIB, "128 MiB of JSON"),
    case("sweep's size", SWEEP, zeros(8 * 2**30), "larger than 256 MiB"),
    case("sweep's rows", SWEEP, lambda: b"a\n" + b"1\n" * 30 * MIB, "1000000 rows"),
    case("sweep's line", SWEEP, lambda: b"a" + b",b" * 60 * MIB, "1,048,576 characters"),
    case("sweep's columns", SWEEP, lambda: (b"a" + b",b" * 20_000 + b"\n") * 3000, "16384 columns"),
    case("sweep's object", SWEEP, lambda: b'{"a": [' + b"1," * 60 * MIB, "1,048,576 characters"),
    case("sweep's list", SWEEP, lambda: b"[" + b'{"a":1},' * 15 * MIB, "1000000 rows"),
    case("sweep's depth", SWEEP, lambda: "[" * MIB, "nested too deeply"),
]


class Capped(Project):
    memory = MEMORY

    def _start(self, arguments, stdout, stderr):
        process = super()._start(arguments, stdout, stderr)
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (self.memory, self.memory))
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        return process


@pytest.fixture
def project(tmp_path):
    project = Capped(tmp_path)
    project.environment["OPENBLAS_NUM_THREADS"] = "1"  # It reserves memory for each core.
    project.write("pools: {p: {kind: service, run: x, max_replicas: 1}}", "service.yaml")
    yield project
    project.close()
    (tmp_path / "given").unlink()


@pytest.mark.parametrize(("command", "content", "cause"), CASES)
def test_a_file_beyond_a_limit_is_refused_with_it(project, command, content, cause):
    with (project.directory / "given").open("wb") as file:
        if content.__code__.co_argcount:
            content(file)
        else:
            file.write(data.encode() if isinstance(data := content(), str) else data)
    said = project.run(*command.split(), *["given"] * (command != SWEEP), code=2)
    assert cause in said
    assert len(said) < 300_000


@LONG
def test_a_trace_is_limited_once_it_is_unpacked(project):
    project.memory += 2**30
    (project.directory / "given").write_bytes(gzip.compress(bytes(16 * MIB)) * 1000)
    assert "more than 1024 MiB" in project.run(*SIMULATE.split(), "given", code=2)
