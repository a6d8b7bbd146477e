"""Services under the clients that users have."""

import json
import subprocess
import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.real_clients import (
    GREETER,
    PATIENCE,
    curl,
    every_sort_of_call,
    from_zero_and_through_an_update,
)
from tests.support.servers import free_port, program
from tests.support.waiting import until


def runs(source):
    return {"run": [sys.executable, "-c", source]}


def test_real_clients_work_from_zero_and_through_an_update(project):
    from_zero_and_through_an_update(project, project.up, f"127.0.0.1:{free_port()}", runs)


def test_over_tls_with_health_checks_and_affinity(project):
    command = "req -x509 -nodes -subj /CN=test -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    openssl = program("openssl", "openssl")
    subprocess.run([openssl, *command.split()], cwd=project.directory, check=True)
    listen, cert = f"127.0.0.1:{free_port()}", project.directory / "cert"
    common = {"kind": "service", "listen": listen, "tls": {"cert_file": "cert", "key_file": "key"}}
    common |= {"max_replicas": 2, "downscale_delay": "1h"}
    greeter = {**common, **runs(GREETER), "protocol": "http2", "affinity": {"header": "session"}}
    pools = {
        "greeter": {**greeter, "uncounted": "/grpc.health.v1.Health/Check"},
        "site": {**common, "run": f"{sys.executable} -m http.server $PORT --bind $HOST"},
        "typo": {**greeter, "readiness_probe": {"grpc": True, "service": "no"}, "min_replicas": 1},
    }
    pools["site"]["route"], pools["typo"]["route"] = {"path": "/cert"}, {"path": "/typo"}
    project.write(json.dumps({"pools": pools}))
    project.up()
    until(lambda: all(each["details"]["proxies"] for each in project.client.pools()))

    with grpc.secure_channel(listen, grpc.ssl_channel_credentials(cert.read_bytes())) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert (health.status, project.workers("greeter")) == (health.SERVING, [])
        every_sort_of_call(channel)

        def pid(session):
            greet = channel.unary_unary("/demo.Greeter/Greet")
            _, call = greet.with_call(b"x", metadata=[("session", session)], timeout=PATIENCE)
            return call.trailing_metadata()[0].value

        project.client.pause("greeter", 2)
        until(lambda: len({pid(str(n)) for n in range(30)}) == 2)
        assert len({pid("one") for _ in range(10)}) == 1
    for option, version in (("--http2", "2"), ("--http1.1", "1.1")):
        reply = curl(option, "--cacert", cert, f"https://{listen}/cert")
        assert reply == (version, cert.read_text())
    until(lambda: "its health check knows no service 'no'" in project.run("status"))
