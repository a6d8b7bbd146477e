"""What the spark kind adds to the controller: routes for programs, workers and the master."""

from typing import Any

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.plugin import KindPlugin, PluginContext
from ebbtide.api.routes import Call, Input, Routes
from ebbtide.kinds.engines.plugin import EnginePlugin, pool_of_caller, token_key
from ebbtide.kinds.spark.kind import Spark
from ebbtide.kinds.spark.messages import (
    MasterAccess,
    MasterOrders,
    MasterReport,
    SparkWorkerOrders,
    SparkWorkerStatus,
)
from ebbtide.kinds.spark.settings import MASTER_GROUP
from ebbtide.model.errors import BadInput
from ebbtide.model.kind import KindContext

_Context = PluginContext[Spark]
_routes = Routes[_Context]()


@_routes.add(
    "POST", "/v1/pools/{pool}/spark", needs=Permission.SUBMIT, touches=Owner.POOL, needs_store=True
)
async def connect_to_spark(context: _Context, call: Call[Input]) -> MasterAccess:
    """The master's URL, and the secret with which a program can run any code on the pool."""
    return await context.pool(call.path["pool"]).admit_program(token_key(call))


@_routes.add("POST", "/v1/spark/master", needs=Permission.WORK, touches=Owner.CALLER)
async def report_spark_master(context: _Context, call: Call[MasterReport]) -> MasterOrders:
    """Internal: a master reports its programs' stages and executors."""
    return _pool_of(context, call, is_master=True).on_master_report(call.input)


@_routes.add("POST", "/v1/spark/worker", needs=Permission.WORK, touches=Owner.CALLER)
async def report_spark_worker(
    context: _Context, call: Call[SparkWorkerStatus]
) -> SparkWorkerOrders:
    """Internal: a worker reports its executors, and learns whether it should be open."""
    return await _pool_of(context, call, is_master=False).on_worker_report(
        call.worker.name, call.input
    )


def _pool_of(context: _Context, call: Call[Any], *, is_master: bool) -> Spark:
    if (call.worker.group.name == MASTER_GROUP) != is_master:
        raise BadInput(f"only {'the master' if is_master else 'a worker'} may ask this")
    return pool_of_caller(context, call)


class SparkPlugin(EnginePlugin[Spark]):
    routes = Routes[KindPlugin[Spark]]().include(_routes, lambda plugin: plugin.context)

    def open(self, context: KindContext) -> Spark:
        return Spark(context)
