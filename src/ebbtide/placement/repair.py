"""Undoing what greedy choices got wrong: stranded vreplicas, lopsided zones and needless moves."""

from collections.abc import Iterable, Mapping

import numpy as np

from ebbtide.placement.flow import MinCostFlow
from ebbtide.placement.greedy import Filler, shrink
from ebbtide.placement.layout import PoolLayout, TenantState
from ebbtide.placement.shapes import TenantShapes


def repair(
    layout: PoolLayout,
    shapes: TenantShapes,
    pending: Iterable[TenantState],
    shed: Mapping[int, Iterable[str]],
    max_skew: int | None,
) -> None:
    """Runs the flow and applies its result. `shed` names whom each overfull worker evicted."""
    shapes.update(layout, shed)
    flow = _flow(layout, shapes, max_skew)
    for share in pending:
        if share.name in shapes.of:
            flow.place(share.name, share.lacking)
    flow.improve()
    # An evicted tenant may have a better place within the same cell: a slot that it gave up.
    names = [*flow.changed, *(name for names in shed.values() for name in names)]
    _realise(layout, shapes, {name: None for name in names if name in shapes.of})


def _flow(layout: PoolLayout, shapes: TenantShapes, max_skew: int | None) -> MinCostFlow:
    pool, schedulable = layout.pool, layout.pool.schedulable
    cells, first, position = np.unique(shapes.cell_of, return_index=True, return_inverse=True)
    room = np.bincount(position, np.array(layout.room), len(cells)).astype(np.int64)
    open_cells = {
        selector: cells[view.allows[first] & schedulable[first]].tolist()
        for selector, view in pool.views.items()
    }
    return MinCostFlow(
        shapes, dict(zip(cells.tolist(), room.tolist(), strict=True)), open_cells, max_skew
    )


def _realise(layout: PoolLayout, shapes: TenantShapes, names: dict[str, None]) -> None:
    """Turns counts by cell into counts by worker. All removals come before any addition."""
    for name in names:
        share = layout.shares[name]
        layout.remove(share, layout.fresh(share))
        for cell, surplus in _surplus(shapes, share).items():
            if surplus > 0:
                shrink(layout, share, surplus, shapes.within(cell, share.placed))
    for name in list(names):
        names |= _go_back(layout, shapes, layout.shares[name])
    filler = Filler(layout, shapes.cell_of)
    for name in names:
        share = layout.shares[name]
        for cell, surplus in _surplus(shapes, share).items():
            if surplus < 0:
                filler.grow(share, -surplus, cell)


def _surplus(shapes: TenantShapes, share: TenantState) -> dict[int, int]:
    surplus = shapes.by_cell(share.placed)
    for cell, count in shapes.of[share.name].counts:
        surplus[cell] = surplus.get(cell, 0) - count
    return surplus


def _go_back(layout: PoolLayout, shapes: TenantShapes, share: TenantState) -> dict[str, None]:
    """Puts vreplicas back where they are running, and returns the tenants that this displaced."""
    displaced: dict[str, None] = {}
    surplus = _surplus(shapes, share)
    for worker, had in layout.origin(share).items():
        cell = int(shapes.cell_of[worker])
        count = min(had - share.placed.get(worker, 0), -surplus.get(cell, 0))
        if count <= 0:
            continue
        for name in list(layout.residents[worker]):
            other = layout.shares[name]
            in_the_way = layout.room[worker] < count and name in shapes.of
            if in_the_way and (fresh := layout.fresh(other).get(worker)):
                layout.remove(other, {worker: fresh})
                displaced[name] = None
        if count := min(count, layout.room[worker]):
            layout.add(share, {worker: count})
            surplus[cell] += count
    return displaced
