"""The groups whose count something outside asks for."""

from ebbtide.control.controller import Controller
from ebbtide.control.group import Group
from ebbtide.model.errors import NotFound
from ebbtide.model.template import Shape
from ebbtide.model.text import quoted, suggest


def groups_named(controller: Controller, pool_name: str, name: str | None) -> list[Group]:
    """Without a name, all of the pool's."""
    pool = controller.pool(pool_name)
    if name is None:
        return pool.working_groups()
    if name in pool.groups:
        return [pool.groups[name]]
    if pool.spec.template.shape is Shape.RUN_TO_COMPLETION:
        return []  # Such a group exists only while it has work.
    raise NotFound(f"pool {pool_name} has no group {quoted(name)}; {suggest(name, pool.groups)}")
