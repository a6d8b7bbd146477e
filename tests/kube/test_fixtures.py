"""What other tests rely on the test cluster for."""

import socket

from tests.support.waiting import until


def test_the_image_runs_ebbtide_without_root_and_reaches_the_test(cluster):
    with socket.create_server((cluster.host, 0)) as server:
        call = f"import socket; socket.create_connection({server.getsockname()})"
        script = f'ebbtide init && ebbtide validate ebbtide.yaml && python -c "{call}"'
        container = {
            "name": "main",
            "image": cluster.image(),
            "command": ["sh", "-c", script],
            "workingDir": "/tmp",
            "securityContext": {"runAsUser": 65532},
        }
        spec = {"restartPolicy": "Never", "containers": [container]}
        cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec})
        until(lambda: cluster.get("pod", "a")["status"]["phase"] in ("Succeeded", "Failed"))
    assert cluster.get("pod", "a")["status"]["phase"] == "Succeeded", cluster.kubectl("logs", "a")
    assert cluster.helm("list", "--short") == ""
