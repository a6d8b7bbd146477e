"""Services on pods, under the clients that users have."""

import pytest

from tests.support.real_clients import GREETER, from_zero_and_through_an_update
from tests.support.servers import free_port
from tests.support.waiting import until

# The image has grpcio, and lacks the package with the health service.
HEALTH = """
check = {"Check": grpc.unary_unary_rpc_method_handler(lambda *_: b"\\x08\\x01")}
handler = grpc.method_handlers_generic_handler("grpc.health.v1.Health", check)
server.add_generic_rpc_handlers([handler])
server.start()
"""


@pytest.mark.timeout(600)
def test_real_clients_work_from_zero_and_through_an_update(pool):
    cluster, project = pool.cluster, pool.project
    image = cluster.image(extra="keda")
    lines = (line for line in GREETER.splitlines(keepends=True) if "health_pb2" not in line)
    from_zero_and_through_an_update(
        project,
        pool.up,
        f"127.0.0.1:{free_port()}",
        lambda source: {"image": image, "run": ["python", "-c", source]},
        greeter="".join(lines).replace("server.start()", HEALTH),
        backend="kubernetes",
    )
    [worker] = until(lambda: project.workers("greeter", state="ready"))
    cluster.kubectl("wait", "--for=condition=Ready", f"pod/{worker['id']}", "--timeout=120s")
    assert "grpc" in cluster.get("pod", worker["id"])["spec"]["containers"][0]["readinessProbe"]
