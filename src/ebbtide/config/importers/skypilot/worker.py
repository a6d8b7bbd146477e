"""`setup` and `run` as one worker's command."""

import re

from ebbtide.config.importers.building import Value
from ebbtide.config.importers.context import Purpose
from ebbtide.config.importers.skypilot import values
from ebbtide.config.importers.skypilot.envs import Envs
from ebbtide.config.importers.skypilot.resources import Resources
from ebbtide.config.importers.skypilot.section import Section
from ebbtide.config.tree import Scalar

_VARIABLES = """\
export SKYPILOT_SERVE_REPLICA_ID=$((EBBTIDE_ORDINAL + 1)) SKYPILOT_TASK_ID=$EBBTIDE_WORKER
export SKYPILOT_NUM_GPUS_PER_NODE={gpus} SKYPILOT_NUM_NODES=1
export SKYPILOT_NODE_RANK=0 SKYPILOT_NODE_IPS=127.0.0.1
"""
_SETUP_VARIABLES = """\
export SKYPILOT_SETUP_NUM_GPUS_PER_NODE={gpus}
export SKYPILOT_SETUP_NODE_RANK=0 SKYPILOT_SETUP_NODE_IPS=127.0.0.1
"""
# `conda activate` is a shell function. `set -a` hands it on to the shells below.
_CONDA = """\
if base=$(conda info --base 2>/dev/null); then
  set -a; . "$base/etc/profile.d/conda.sh"; set +a
fi
"""
# Setup does not inherit the lock, or a daemon that it starts would keep it for good.
_SETUP_THEN_RUN = """\
if command -v flock >/dev/null; then
  exec 9>>"${TMPDIR:-/tmp}/ebbtide-setup-$UID.lock" && flock 9
fi
bash -c "$1" setup 9>&- || { code=$?; echo "setup failed with exit code $code" >&2; exit $code; }
exec bash -c "$2" run 9>&-
"""
_RUN = 'exec bash -c "$1" run\n'
_NO_RUN = "echo 'this pool has no command to run' >&2; exit 1"

_READS_PORT = re.compile(r"""\$\{?PORT\b|['"]PORT['"]""")
_SETS_PORT = re.compile(r"""(?<![\w-])PORT=["']?[0-9]""")


def read_worker(task: Section, envs: Envs, resources: Resources, most: int) -> dict[str, Value]:
    setup, run = _script(task, "setup"), _script(task, "run")
    env, port = dict(envs.entries), resources.port or _port_in(envs)
    # Ebbtide sets PORT itself, and each further worker on a machine needs another port.
    if port and envs.value("PORT") == str(port):
        del env["PORT"]
    keys: dict[str, Value] = {"port": port, "max_surge": None, "env": env or None}
    if run is None:
        _lacks_run(task)
        return {**keys, "run": _NO_RUN}

    follows = _READS_PORT.search(run) and not _SETS_PORT.search(run) and "PORT" not in env
    if not follows and port is None:
        task.warn("run", "must listen on $PORT, since the file has no 'ports'")
    elif not follows and task.context.backend == "local":
        keys["max_surge"] = 0  # The new version could not listen until the old one has gone.
        if most > 1:
            task.warn(
                "run",
                f"seems to bind port {port}, which only one replica on this machine can have; "
                "several replicas need $PORT, so make the server listen on that",
            )
    return {**keys, "run": _command(setup, run, resources.gpus)}


def _port_in(envs: Envs) -> int | None:
    """Returns the port in the file's PORT variable, on which the server will listen."""
    try:
        return values.port(envs.value("PORT") or "")
    except ValueError:
        return None


def _script(task: Section, key: str) -> str | None:
    if (part := task.get(key)) is None:
        return None
    if not isinstance(part.node, Scalar):
        task.report(key, f"must be shell text; write '{key}: |' and indent the lines below it")
        return "$PORT"
    text = part.node.text or ""
    if "\0" in text:
        task.report(key, "cannot contain a NUL character; remove it")
        return "$PORT"
    return text if text.strip() else None


def _lacks_run(task: Section) -> None:
    context, fix = task.context, "add the command that starts the server"
    if context.purpose is Purpose.RUN:
        task.missing("run", fix)
    elif context.purpose is Purpose.IMPORT:
        context.problems.warn(task.part.at, f"the file has no 'run'; in the new one, {fix}")


def _command(setup: str | None, run: str, gpus: int) -> Value:
    """The scripts are arguments, so that they need no quoting and stay readable."""
    scripts = [setup, run] if setup else [run]
    start = (_VARIABLES + (_SETUP_VARIABLES if setup else "")).format(gpus=gpus)
    if any(re.search(r"\bconda\b", script) for script in scripts):
        start += _CONDA
    start += _SETUP_THEN_RUN if setup else _RUN
    return ["bash", "-c", start, "worker", *scripts]
