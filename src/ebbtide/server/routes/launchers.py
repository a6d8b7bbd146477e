"""The route of the launchers that run workers on a cluster's nodes."""

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.launchers import HasLaunchers, LauncherOrders, LauncherReport
from ebbtide.api.routes import Call, Routes
from ebbtide.control.controller import Controller
from ebbtide.model.errors import BadInput

routes = Routes[Controller]()


@routes.add("POST", "/v1/launcher", needs=Permission.WORK, touches=Owner.CALLER, needs_store=True)
async def report_as_launcher(controller: Controller, call: Call[LauncherReport]) -> LauncherOrders:
    """Internal: a launcher reports on its worker, and waits for orders."""
    fleet = controller.group_of(call.worker).fleet
    if not isinstance(fleet, HasLaunchers):
        raise BadInput("the workers of this pool's backend have no launcher")
    return await fleet.on_report(call.worker.name, call.input)
