"""Services whose workers are pods."""

import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from ebbtide import Client, EbbtideError
from ebbtide.backends.kubernetes.health import UNREADY_TIMEOUT
from tests.acceptance import test_busy_service as blocking
from tests.acceptance.kubernetes.release import PROXIES
from tests.support.servers import free_port
from tests.support.traffic import SERVER, Traffic, three_stories
from tests.support.waiting import until

POST = {"path": "/ready", "post_data": {"ping": 1}, "interval": "200ms", "timeout": 30}
LISTENS = "import socket; print(socket.socket().connect_ex(('127.0.0.1', 8080)) == 0)"


def service(cluster, **keys):
    pool = {"kind": "service", "image": cluster.image(), "run": ["python", "-c", SERVER]}
    pool |= {"max_replicas": 3, "downscale_delay": 0, "qps_window": 1, "target_concurrency": 10}
    return pool | keys


def answers(url, **options):
    try:
        return urlopen(url, timeout=5, **options).status == 200
    except OSError:
        return False


@pytest.mark.timeout(600)
def test_no_request_fails_through_the_charts_proxies(release, project):
    cluster = release.cluster

    def pools(**keys):
        return {"p": service(cluster, uncounted="/healthz", **keys)}

    release.start(pools())
    url, project.client = f"http://{release.proxies()}:8080", release.client
    until(lambda: answers(f"{url}/healthz"))
    until(lambda: release.client.pool("p")["details"]["proxies"] == 2)
    three_stories(project, lambda **keys: release.reconfigure(pools(**keys)), url)

    # Proxies that are told to go finish their streams, and their successors take new requests.
    old = {pod["metadata"]["name"] for pod in cluster.get("pods", None, PROXIES)}

    def staying():
        return old & {pod["metadata"]["name"] for pod in cluster.get("pods", None, PROXIES)}

    def only_the_streams_proxy_is_left():
        traffic.burst(4).result(60)
        return len(staying()) == 1

    with Traffic(url) as traffic:
        stream = traffic.stream(0)
        until(traffic.heard.total)
        cluster.kubectl("rollout", "restart", "deploy/ebbtide-proxy")
        release.proxies()
        until(only_the_streams_proxy_is_left)
        [last] = staying()
        until(lambda: cluster.kubectl("exec", last, "--", "python", "-c", LISTENS) == "False\n")
        traffic.heard.clear()
        until(lambda: traffic.failures or traffic.heard.total() > 3)
        stream.cancel()
    until(lambda: not staying())
    release.check_log()


def test_a_proxy_serves_tls_and_has_no_credential_but_its_own(release):
    cluster, address = release.cluster, release.address
    authority = release.certify("controller", f"IP:{address}")
    context = ssl.create_default_context(cafile=release.certify("web", "DNS:web"))
    context.check_hostname = False
    tls = {"cert_file": "/etc/tls/web/tls.crt", "key_file": "/etc/tls/web/tls.key"}
    release.install(
        config={"pools": {"p": service(cluster, listen=":8443", tls=tls)}},
        advertise=address,
        service={"clusterIP": address},
        tls={"existingSecret": "controller"},
        proxy={"replicas": 1, "tlsSecrets": ["web"], "ports": [{"port": 443, "targetPort": 8443}]},
    )
    url = f"https://{release.proxies()}/work"
    until(lambda: answers(url, context=context))

    def inside(line):
        return cluster.kubectl("exec", "deploy/ebbtide-proxy", "--", "sh", "-c", line)

    assert release.token() not in inside("env")
    assert inside("id -u; ls /etc/ebbtide-tls; ls /var/run/secrets; true") == "10001\nca.crt\n"
    token = inside("echo $EBBTIDE_PROXY_TOKEN").strip()
    with pytest.raises(EbbtideError, match="token"):
        Client(f"https://{address}:7311", token, ca_file=str(authority)).pools()


def test_a_post_probe_a_fixed_port_an_unhealthy_pod_and_broken_versions(pool):
    project, listen = pool.project, f"127.0.0.1:{free_port()}"
    fixed = ["python", "-c", SERVER.replace('int(os.environ["PORT"])', "9000")]

    def write(**keys):
        keys = {"run": fixed, "port": 9000, "readiness_probe": POST, "min_replicas": 2, **keys}
        keys = service(pool.cluster, listen=listen, balance="round_robin", **keys)
        project.write(json.dumps({"backend": "kubernetes", "pools": {"p": keys}}))

    def ready():
        return {worker["id"] for worker in project.wait_for(2, state="ready")}

    def all_serve(names):
        traffic.flows()
        assert {reply["worker"] for reply in traffic.replies[-10:]} == names

    write()
    pool.up()
    first = ready()
    with Traffic(f"http://{listen}") as traffic:
        traffic.steady(2)
        stream = traffic.stream(0)
        [sick] = until(lambda: list(traffic.heard))
        all_serve(first)

        pool.cluster.kubectl("exec", sick, "--", "touch", f"/tmp/{sick}.sick")
        project.wait_for(1, id=sick, drain_cause="unhealthy", holds=["requests"])
        all_serve(good := ready())
        stream.cancel()
        project.wait_for(0, id=sick)

        # Its port is open, and the old pods would fail this probe too.
        write(readiness_probe={**POST, "post_data": {"ping": 2}, "deadline": 6})
        until(lambda: "status 503)" in project.log.partition("not ready within 6s")[2])
        all_serve(good)
        write(run="echo broken; exit 3")
        until(lambda: 3 in [worker["exit_code"] for worker in project.client.pool("p")["ended"]])
        all_serve(good)


def test_a_request_is_told_of_a_bad_image_and_the_proxy_stays_with_the_pods(pool):
    project, listen = pool.project, f"127.0.0.1:{free_port()}"

    def write(**keys):
        keys = service(pool.cluster, listen=listen, **keys)
        project.write(json.dumps({"backend": "kubernetes", "pools": {"p": keys}}))

    write(image="Not-An-Image", downscale_delay="1h")
    pool.up()
    with pytest.raises(HTTPError, match="503") as refusal:
        urlopen(f"http://{listen}/work")
    assert refusal.value.read().endswith(b"its image Not-An-Image cannot be pulled\n")

    write(min_replicas=1)
    project.wait_for(1, state="ready")
    until(lambda: answers(f"http://{listen}/work"))
    assert project.stop() == 0
    assert urlopen(f"http://{listen}/work").status == 200


def test_a_pod_that_the_kubelet_finds_unready_in_a_request_is_kept(pool):
    project, listen = pool.project, f"127.0.0.1:{free_port()}"
    source = blocking.SERVER.replace("127.0.0.1", "0.0.0.0").replace('("finish', '("/tmp/finish')
    source = source.replace('("begun', '("/tmp/begun')
    keys = {"run": ["python", "-c", source], "readiness_probe": blocking.PROBE, "min_replicas": 1}
    keys = service(pool.cluster, listen=listen, **keys)
    project.write(json.dumps({"backend": "kubernetes", "pools": {"p": keys}}))
    pool.up()
    name = project.wait_for(1, state="ready")[0]["id"]
    pool.cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}")
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(urlopen, f"http://{listen}/", b"", timeout=120)
        until(lambda: f"{name}: it misses its readiness probe" in project.run("status"))
        time.sleep(UNREADY_TIMEOUT + 2)  # An idle pod would have been replaced by now.
        pool.cluster.kubectl("exec", name, "--", "touch", "/tmp/finish")
        assert reply.result().read().decode() == name
    project.wait_for(1, id=name, state="ready")
    assert "is draining" not in project.log
