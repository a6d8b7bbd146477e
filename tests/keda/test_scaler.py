"""The external scaler, as KEDA calls it."""

import inspect
import json
import re
import signal
import socket
import subprocess

import grpc
import pytest

from ebbtide import EbbtideError, app
from ebbtide.externalscaler import externalscaler_pb2, wire
from tests.keda.client import Keda
from tests.support.project import EBBTIDE, ROOT
from tests.support.servers import free_port, missing, program
from tests.support.waiting import until

LOAD = [{"type": "event", "name": "load", "target": 5}]


def served(**keys):
    pool = {"max_replicas": 10, "downscale_delay": 0, "rules": LOAD, **keys}
    return {"backend": "keda", "keda": {"apply": False}, **pool}


def serve(project, *flags, **pools):
    address = f"127.0.0.1:{free_port()}"
    project.write(json.dumps({"pools": pools}))
    project.up("--keda-listen", address, *flags)
    return address


def test_kedas_calls_follow_the_decision(project):
    address = serve(project, p=served(), all=served(scale="on_off"))
    with Keda(address, pool="p") as keda, Keda(address, pool="all", group="default") as on_off:
        assert re.fullmatch(rb"[a-z]+", keda.metric())
        stream = keda.stream()
        assert next(stream) is False
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            next(keda.stream("StreamMetricSpec"))
        assert (keda.poll(), keda.active, on_off.poll()) == (0, False, 0)

        project.client.event("load", 11)
        assert next(stream) is True
        assert (keda.poll(), keda.active) == (3, True)
        on_off.reads(10)
        assert "all or nothing" in " ".join(project.client.explain("all")["reasons"])
        project.client.event("load", 1000)
        keda.reads(10)
        project.client.pause("p", 200)
        keda.reads(200)
        project.client.resume("p")
        project.client.event("load", 0)
        assert next(stream) is False
        keda.reads(0)
        on_off.reads(0)

        assert project.stop() == 0
        assert list(stream) == []
    assert "Traceback" not in project.log


def test_what_is_unknown_is_never_zero(project):
    def asking(script):
        rules = [{"type": "command", "run": script, "target": 1, "interval": 0.1, "timeout": 120}]
        return served(rules=rules, min_replicas=int("until" in script))

    slow = asking("until [ -e go ]; do sleep 0.05; done; echo 4")
    jobs = {"kind": "jobs", "max_replicas": 2, "run": "sleep 600"}
    address = serve(project, slow=slow, broken=asking("exit 1"), jobs=jobs)
    refusals = {
        ("nope", ""): ("NOT_FOUND", "there is no pool 'nope'"),
        ("slow", "other"): ("NOT_FOUND", "no group 'other'"),
        ("", ""): ("INVALID_ARGUMENT", "has no 'pool'"),
        ("slow", ""): ("UNAVAILABLE", "has not been read yet"),
        ("broken", ""): ("UNAVAILABLE", "rule command"),
    }
    for (pool, group), (status, text) in refusals.items():
        with Keda(address, pool=pool, group=group) as keda:
            refusal = keda.refusal()
            assert refusal[0] == status and text in refusal[1], refusal
            if status != "UNAVAILABLE":
                with pytest.raises(grpc.RpcError, match=status):
                    next(keda.stream())

    with Keda(address, pool="slow") as keda:
        assert keda.metric()
        stream = keda.stream()
        project.touch("go")
        assert (next(stream), keda.poll()) == (True, 4)
    with Keda(address, pool="broken") as keda:
        project.client.pause("broken", 0)
        keda.reads(0)
    with Keda(address, pool="jobs", group="a/t") as group, Keda(address, pool="jobs") as whole:
        assert group.poll() == 0
        project.client.submit(
            [{"project": "a", "task_definition": name, "command": ["true"]} for name in "tu"]
        )
        group.reads(1)
        whole.reads(2)


def test_the_count_never_falls_below_the_holds(project):
    run = [EBBTIDE, "hold", "--", "sh", "-c", "until [ -e go ]; do sleep 0.05; done"]
    pool = {"run": run, "max_replicas": 3, "downscale_delay": 0, "rules": LOAD}
    with Keda(serve(project, p=pool), pool="p") as keda:
        project.client.event("load", 10)
        until(lambda: sum(bool(worker["holds"]) for worker in project.workers()) == 2)
        project.client.event("load", 0)
        project.wait_for(2, state="draining")
        assert (project.client.pool("p")["desired"], keda.poll(), keda.active) == (0, 2, True)

        project.process.send_signal(signal.SIGTERM)
        until(lambda: keda.refusal())
        assert keda.refusal()[0] == "UNAVAILABLE"
        project.touch("go")
    assert project.process.wait(60) == 0
    assert all(re.match(r"\d\d:\d\d|\d{4}-", line) for line in project.log.splitlines())


def test_a_restart_does_not_cut_the_delay_short(project):
    address = serve(project, p=served(downscale_delay="1h"))
    with Keda(address, pool="p") as keda:
        project.client.event("load", 20)
        keda.reads(4)
        project.client.event("load", 0)
        project.stop()
        project.up("--keda-listen", address)
        keda.reads(4)


def certify(directory, name, authority=None):
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    command = [program("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    command += ["-CA", authority[0], "-CAkey", authority[1]] if authority else []
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


@pytest.mark.parametrize("flag", ["--tls", "--keda-tls"])
def test_tls_and_client_certificates(project, tmp_path, flag):
    server, authority = certify(tmp_path, "server"), certify(tmp_path, "authority")
    known, stranger = certify(tmp_path, "keda", authority), certify(tmp_path, "stranger")
    mutual = flag == "--keda-tls"
    flags = [f"{flag}-cert", server[0], f"{flag}-key", server[1]]
    flags += ["--keda-client-ca", authority[0]] * mutual
    address = serve(project, *flags, p=served(min_replicas=2))

    def is_served(pair, tls=True):
        pems = [path.read_bytes() for path in (server[0], *reversed(pair))]
        with Keda(address, tls and grpc.ssl_channel_credentials(*pems), pool="p") as keda:
            return keda.refusal() is None and keda.poll() == 2

    until(lambda: is_served(known))
    assert [is_served(stranger), is_served(())] == [not mutual] * 2
    assert not is_served((), tls=False)


async def test_bad_options_are_named(project, tmp_path):
    project.write(json.dumps({"pools": {"p": served()}}))
    certificate, key = certify(tmp_path, "server")
    tls = {"keda_listen": "127.0.0.1:0", "keda_tls_cert": certificate}

    async def failure(**keys):
        options = app.Options(tmp_path / "ebbtide.yaml", tmp_path / "state", "127.0.0.1:0", **keys)
        with pytest.raises(EbbtideError) as caught:
            async with app.running(options):
                pass
        return str(caught.value)

    assert "start with --keda-listen" in await failure()
    assert "--keda-listen 'x' is not an address" in await failure(keda_listen="x")
    assert "a matching key" in await failure(**tls)
    assert "give PEM certificates" in await failure(**tls, keda_tls_key=key, keda_client_ca=key)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"cannot listen on {address}" in await failure(keda_listen=address)
    # Or the scaler would be open to anyone, while its owner took it to be closed.
    flags = "--keda-listen", "127.0.0.1:0", "--keda-client-ca", certificate
    assert "needs --keda-tls-cert or --tls-cert" in project.run("up", *flags, code=2)


def test_the_generated_messages_are_current(tmp_path):
    if not (ROOT / ".venv/protoc").exists():
        missing("the protobuf compiler (make .venv/protoc)")
    subprocess.run(["make", "stubs", f"STUBS={tmp_path}"], cwd=ROOT, check=True)
    for name in ("externalscaler_pb2.py", "externalscaler_pb2.pyi"):
        path = f"ebbtide/externalscaler/{name}"
        assert (ROOT / "src" / path).read_text() == (tmp_path / path).read_text(), "run make stubs"


def test_the_generated_messages_accept_the_oldest_protobuf_that_is_allowed():
    # Generated code refuses a library that is older than its generator. 6.30 is the first 6.
    assert '"protobuf>=6"' in (ROOT / "pyproject.toml").read_text()
    assert "# Protobuf Python Version: 6.30.0\n" in inspect.getsource(externalscaler_pb2)


def test_the_methods_are_those_of_the_proto_file():
    service = externalscaler_pb2.DESCRIPTOR.services_by_name["ExternalScaler"]
    assert service.full_name == wire.SERVICE
    for method in (each for each in vars(wire).values() if isinstance(each, wire.Method)):
        declared = service.methods_by_name[method.name]
        assert declared.input_type is method.request.DESCRIPTOR
        assert declared.output_type is method.response.DESCRIPTOR
