"""Whether the installed release of Dask has the undocumented parts that this package relies on.

No release is refused for being new. One that lacks a part is refused before it runs any work.
"""

import inspect
import pkgutil
from functools import cache
from importlib.util import find_spec
from types import ModuleType

import dask
import distributed
from packaging.version import Version

from ebbtide.model.errors import EbbtideError
from ebbtide.support.text import listing

OLDEST, NEWEST = "2026.6.0", "2026.11.0"
"""The releases that are tested."""

Parts = dict[str, str]
"""By a module or class, its members. `name(a,b)` is a function that must take those parameters."""

CORE: Parts = {
    "dask._expr": "optimize_until(expr,stage)",
    "dask._task_spec": "convert_legacy_graph(all_keys)",
    "dask.delayed:DelayedLeaf": "_obj _pure _nout",
    "dask.task_spec:Task": "func args kwargs block_fusion has_subgraph",
    "distributed.core": "error_message",
    "distributed.scheduler:Scheduler": (
        "_transition(key,finish,stimulus_id) transitions(recommendations,stimulus_id) send_all "
        "handle_comm handle_worker_status_change(status,worker,stimulus_id) worker_send "
        "request_acquire_replicas(stimulus_id) request_remove_replicas(stimulus_id) "
        "restart_workers(timeout,wait_for_workers) scatter(workers) get_ncores_running(workers) "
        "broadcast(msg,serializers,workers,hosts,nanny) update_data replicate coerce_hostname "
        "handlers running replicated_tasks start_http_server"
    ),
    "distributed.scheduler:TaskPrefix": "duration_average",
    "distributed.scheduler:TaskState": (
        "run_spec resource_restrictions worker_restrictions host_restrictions loose_restrictions "
        "exception exception_text exception_blame waiters waiting_on"
    ),
    "distributed.scheduler:WorkerState": "actors extra long_running",
    "distributed.shuffle:ShuffleSchedulerPlugin": "active_shuffles",
    "distributed.shuffle._core": "id_from_key",
    "distributed.shuffle._core:SchedulerShuffleState": "participating_workers",
    "distributed.worker": "run(function,args,kwargs,wait)",
    "distributed.worker:Worker": "gather_dep(worker,to_gather,total_nbytes,stimulus_id)",
    "distributed.worker_state_machine:GatherDepFailureEvent": "exception_text",
    "distributed.worker_state_machine:GatherDepSuccessEvent": "worker total_nbytes data",
    "distributed.worker_state_machine:WorkerState": "executing long_running",
}
DATAFRAMES: Parts = {
    "dask:Expr": (
        "_name _meta _parameters _task _lower _simplify_up _substitute(old,new,_seen) "
        "simplify_once(dependents,simplified) rewrite lower_once deterministic_token"
    ),
    "dask.dataframe.dask_expr._expr": "ArrowStringConversion Blockwise Fused Head Partitions Tail",
    "dask.dataframe.dask_expr._expr:Expr": "_divisions",
    "dask.dataframe.dask_expr._quantiles": "RepartitionQuantiles",
    "dask.dataframe.dask_expr._repartition:RepartitionSize": "_mem_usage",
}


@cache
def check_core() -> None:
    """Raises `EbbtideError` if the release does not fit. This does not import pandas."""
    for package in (dask, distributed):
        if Version(_version(package)) < Version(OLDEST):
            raise _refusal(f"{package.__name__} {_version(package)}", "it is too old")
    _check(CORE)


@cache
def check_dataframes() -> None:
    if find_spec("pandas") and find_spec("pyarrow"):  # Without these, Dask has no dataframes.
        _check(DATAFRAMES)


def _check(parts: Parts) -> None:
    missing = [
        f"{owner.replace(':', '.')}.{member}"
        for owner, members in parts.items()
        for member in members.split()
        if not _has(owner, member)
    ]
    if missing:
        raise _refusal(f"Dask {_version(dask)}", f"it lacks {listing(missing, 3)}")


def _has(owner: str, member: str) -> bool:
    name, _, parameters = member.rstrip(")").partition("(")
    try:
        found = pkgutil.resolve_name(owner if ":" in owner else f"{owner}:")
    except (ImportError, AttributeError):
        return False
    if parameters:
        function = getattr(found, name, None)
        taken = inspect.signature(function).parameters if callable(function) else {}
        return all(each in taken for each in parameters.split(","))
    # An attribute that only instances have shows in its class's annotations.
    classes = getattr(found, "__mro__", ())
    return hasattr(found, name) or any(name in inspect.get_annotations(each) for each in classes)


def _version(package: ModuleType) -> str:
    return str(package.__version__)


def _refusal(release: str, cause: str) -> EbbtideError:
    return EbbtideError(
        f"{release} does not fit this release of Ebbtide, since {cause}; "
        f'install one that does, with: pip install "dask[distributed]>={OLDEST},<={NEWEST}"'
    )
