"""Hooking into Dask's optimiser in the user's program, without importing pandas for it."""

from typing import Any

import dask._expr

from ebbtide.kinds.dask import internals, releases

_dask_optimize_until = dask._expr.optimize_until


def install() -> None:
    """Call this before any query is planned, so that plans with and without a profile agree."""
    dask._expr.optimize_until = _optimize_until
    internals.keep_shuffle_outputs_apart()


def _optimize_until(expr: Any, stage: Any) -> Any:
    """Takes the place of the function through which Dask optimises every query."""
    has_frame = any(type(node).__module__.startswith("dask.dataframe") for node in expr.walk())
    if not has_frame or stage not in ("simplified-physical", "fused"):
        return _dask_optimize_until(expr, stage)
    releases.check_dataframes()
    from ebbtide.kinds.dask import frames

    plan = frames.planned(expr, lambda query: _dask_optimize_until(query, "simplified-physical"))
    return plan.fuse() if stage == "fused" else plan
