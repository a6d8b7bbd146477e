"""A SkyPilot service file, as one pool of the `service` kind."""

from ebbtide.config.importers.building import Value, build_map, pool_name, seconds
from ebbtide.config.importers.context import ImportContext
from ebbtide.config.importers.skypilot import keys, paths, values, worker
from ebbtide.config.importers.skypilot.envs import Envs
from ebbtide.config.importers.skypilot.policy import read_policy
from ebbtide.config.importers.skypilot.probe import read_probe
from ebbtide.config.importers.skypilot.resources import read_resources
from ebbtide.config.importers.skypilot.section import Section
from ebbtide.config.importers.skypilot.withholding import withheld
from ebbtide.config.problems import Place
from ebbtide.config.tree import Items, Map, Node, Part, Scalar
from ebbtide.model.address import LOOPBACK
from ebbtide.model.units import parse_count
from ebbtide.support.text import suggest

NAME = "a SkyPilot service file"
_POOL = "service"
_FIRST_PORT = 30001
_STREAM_TIMEOUT = 120.0

_POLICIES = ("least_load", "round_robin", "instance_aware_least_load")


def recognises(root: Node) -> bool:
    if not isinstance(root, Map) or "pools" in root.entries:
        return False
    return not root.entries.keys().isdisjoint({"service", "resources", "setup", "envs"})


def sets_in(root: Node) -> list[Place]:
    """Finds the maps that may be written as {a, b}. Anywhere else that form is a mistake."""
    if not recognises(root):
        return []

    def under(nodes: list[Node], *names: str) -> list[Node]:
        maps = (node.only(names) for node in nodes if isinstance(node, Map))
        return [entry.value for node in maps for entry in node.entries.values()]

    resources = under([root], "resources")
    for listed in under(resources, *keys.ALTERNATIVES):
        resources += listed.items if isinstance(listed, Items) else []
    found = under([root], "envs", "secrets") + under(resources, "accelerators", "gpus")
    return [node.at for node in found]


def translate(root: Map, context: ImportContext) -> Map:
    """Gives an Ebbtide file, with its variables not filled in and its places in the original.

    That file is then checked like any other. So a value whose key is renamed must be checked
    here, and be left out or replaced if it is wrong.
    """
    envs = Envs(root, context)
    file = Part("the file", root.at, envs.substituted(root))
    task = Section(file, context, keys.TASK, keys.TASK_IGNORED)
    if not task.has("service"):
        task.missing(
            "service", "only SkyPilot's services run here, so add 'service: {replicas: 1}'"
        )
    service = task.section("service", keys.SERVICE)
    if service.has("pool"):
        service.report("pool", "makes a pool for SkyPilot's jobs, not a service; remove it")
    if task.value("num_nodes", parse_count, 1) > 1:
        task.warn("num_nodes", "is ignored: a replica is one process or pod")

    resources = read_resources(task, service)
    policy = read_policy(service, resources.accelerator)
    name = _name(task)
    pool: dict[str, Value] = {
        "kind": "service",
        "listen": f"{LOOPBACK}:{_FIRST_PORT + len(context.earlier_pools or ())}",
        **_proxy(service),
        "readiness_probe": read_probe(service, has_setup=task.has("setup")),
        **policy.keys,
        "profile": name if resources.executor else None,
        "image": resources.image,
        "workdir": paths.workdir(task),
        **worker.read_worker(task, envs, resources, policy.most),
        "pod_template": resources.pod_template(),
    }
    profiles = {name: {"executor": resources.executor}} if resources.executor else None
    pools = {name: withheld(build_map(pool, service.part.at), context)}
    return build_map({"version": 1, "profiles": profiles, "pools": pools}, service.part.at)


def _name(task: Section) -> str:
    context = task.context
    written = task.value("name", str, "")
    if context.earlier_pools is None:
        if written not in ("", _POOL):
            task.warn("name", f"is ignored: the pool is called {_POOL!r}")
        return _POOL
    return pool_name(written or context.path.stem, context.earlier_pools)


def _proxy(service: Section) -> dict[str, Value]:
    balance = service.value("load_balancing_policy", _policy, "least_load")
    if balance == "instance_aware_least_load":
        service.warn("load_balancing_policy", "becomes least_load: all replicas are alike here")
        balance = "least_load"
    balancer = service.section("load_balancer", keys.LOAD_BALANCER)
    timeout = balancer.value("stream_timeout_seconds", values.period, _STREAM_TIMEOUT)
    return {"tls": _tls(service), "balance": balance, "stream_timeout": seconds(timeout)}


def _policy(text: str) -> str:
    if text.lower() not in _POLICIES:
        raise ValueError(f"is not a known policy; {suggest(text, _POLICIES)}")
    return text.lower()


def _tls(service: Section) -> dict[str, Scalar | None] | None:
    if not service.has("tls"):
        return None
    tls = service.section("tls", keys.TLS)
    for key in keys.TLS:
        if not tls.has(key):
            tls.missing(key)
    files = {"cert_file": paths.locate(tls, "certfile"), "key_file": paths.locate(tls, "keyfile")}
    return files if all(files.values()) else None
