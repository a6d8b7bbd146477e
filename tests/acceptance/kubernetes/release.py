"""The chart, installed in a test's namespace."""

import base64
import contextlib
import itertools
import json
import subprocess

from ebbtide import Client, EbbtideError
from tests.support.project import ROOT
from tests.support.relay import Relay
from tests.support.servers import Postgres
from tests.support.waiting import until

CHART = ROOT / "charts" / "ebbtide"
FILE = "/etc/ebbtide/ebbtide.yaml"
CONTROLLER = "--selector=app.kubernetes.io/name=ebbtide"
PROXIES = "--selector=app.kubernetes.io/name=ebbtide-proxy"


@contextlib.contextmanager
def reachable_store(cluster):
    """The URL of a PostgreSQL store that pods can reach."""
    with Postgres() as server, Relay(("127.0.0.1", server.port), host=cluster.host) as relay:
        yield server.new_store().replace(f"127.0.0.1:{server.port}", f"{cluster.host}:{relay.port}")


class Release:
    def __init__(self, cluster, directory):
        self.cluster, self.directory = cluster, directory
        self.client = None
        # There is no DNS, so workers are given an address. This one was free a moment ago.
        probe = ("service", "clusterip", "probe", "--tcp=1", "-ojsonpath={.spec.clusterIP}")
        self.address = cluster.kubectl("create", *probe)
        cluster.kubectl("delete", "service", "probe")
        repository, _, tag = cluster.image().rpartition(":")
        self.values = {"image": {"repository": repository, "tag": tag}}

    def helm(self, *command, **values):
        self.values |= values
        (file := self.directory / "values.json").write_text(json.dumps(self.values))
        return self.cluster.helm(*command, CHART, "--values", file)

    def install(self, **values):
        cluster = self.cluster
        (state := self.directory / "state").mkdir()
        state.chmod(0o777)  # The kubelet applies no fsGroup to a hostPath.
        volume = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": str(state), "type": "Directory"},
            "claimRef": {"namespace": cluster.namespace, "name": "ebbtide"},
        }
        head = {"name": cluster.namespace}
        cluster.apply(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": head, "spec": volume}
        )
        self.helm("install", "ebbtide", persistence={"storageClass": "-"}, **values)

    def start(self, pools, certificate=None, **values):
        address = self.address
        self.install(
            config={"pools": pools}, advertise=address, service={"clusterIP": address}, **values
        )
        url = f"{'https' if certificate else 'http'}://{address}:7311"
        self.client = Client(url, self.token(), timeout=10, ca_file=certificate)
        self.pod()
        self.pools(lambda found: found.keys() == pools.keys())

    def certify(self, secret, name):
        """Puts a certificate for `DNS:...` or `IP:...` in a Secret. Returns its file."""
        certificate, key = self.directory / f"{secret}.crt", self.directory / f"{secret}.key"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
        request += ["-addext", f"subjectAltName={name}", "-keyout", key, "-out", certificate]
        subprocess.run(request, check=True, capture_output=True)
        files = f"--cert={certificate}", f"--key={key}"
        self.cluster.kubectl("create", "secret", "tls", secret, *files)
        return certificate

    def token(self):
        return base64.b64decode(self.cluster.get("secret", "ebbtide")["data"]["token"]).decode()

    def pod(self):
        """The controller's, once it is the only one and ready."""

        def ready():
            pods = self.cluster.get("pods", None, CONTROLLER)
            statuses = [s for pod in pods for s in pod["status"].get("containerStatuses", ())]
            return len(pods) == 1 and any(status["ready"] for status in statuses) and pods[0]

        return until(ready, timeout=120)

    def proxies(self):
        """Their Service's address, once all of them are ready."""
        self.cluster.kubectl("rollout", "status", "deploy/ebbtide-proxy", "--timeout=120s")
        return self.cluster.get("service", "ebbtide-proxy")["spec"]["clusterIP"]

    def command(self, *words):
        return self.cluster.kubectl("exec", "deploy/ebbtide", "--", "ebbtide", *words)

    def log(self):
        return self.cluster.kubectl("logs", CONTROLLER, "--tail=-1", check=False)

    def check_log(self):
        log = self.log()
        assert "running" in log
        assert "forbidden" not in log.lower()
        assert "Traceback" not in log

    def may(self, verb, resource, *flags):
        account = f"--as=system:serviceaccount:{self.cluster.namespace}:ebbtide"
        reply = self.cluster.kubectl("auth", "can-i", verb, resource, account, *flags, check=False)
        return {"yes": True, "no": False}[reply.split()[0]]

    def pools(self, condition):
        """Waits for a condition on the workers by pool, and returns them."""
        seen = {}

        def met():
            with contextlib.suppress(EbbtideError):
                pools = self.client.pools()
                seen.clear()
                seen.update({pool["name"]: pool["workers"] for pool in pools})
                return condition(seen)
            return False

        try:
            until(met, timeout=120)
        except AssertionError:
            raise AssertionError(f"the workers are still {seen}") from None
        return seen

    def ready(self, **counts):
        wanted = {name: ["ready"] * count for name, count in counts.items()}
        return self.pools(
            lambda pools: all([w["state"] for w in pools.get(n, ())] == wanted[n] for n in wanted)
        )

    def only(self, workers):
        wanted = {worker["id"] for worker in workers}
        return self.pools(lambda pools: {w["id"] for ws in pools.values() for w in ws} == wanted)

    def uids(self):
        """Of the workers' pods that are not being deleted."""
        pods = self.cluster.get("pods", None, "--selector=app.kubernetes.io/name!=ebbtide")
        heads = (pod["metadata"] for pod in pods)
        return {head["name"]: head["uid"] for head in heads if "deletionTimestamp" not in head}

    def reconfigure(self, pools):
        self.helm("upgrade", "ebbtide", config={"pools": pools})
        nudges = itertools.count()

        def mounted():
            # Any change to the pod makes the kubelet look at its volumes, a minute sooner.
            self.cluster.kubectl("annotate", "pod", CONTROLLER, f"n={next(nudges)}", "--overwrite")
            text = self.cluster.kubectl("exec", "deploy/ebbtide", "--", "cat", FILE)
            return text == self.cluster.get("configmap", "ebbtide")["data"]["ebbtide.yaml"]

        until(mounted, timeout=120)

    def close(self):
        cluster = self.cluster
        print(self.log(), cluster.kubectl("logs", PROXIES, "--tail=-1", "--prefix", check=False))
        name = f"{cluster.namespace}:ebbtide"
        everything = (
            f"clusterrolebinding/{name}",
            f"clusterrole/{name}",
            f"clusterrolebinding/{name}:guard",
            f"clusterrole/{name}:guard",
            f"pv/{cluster.namespace}",
        )
        cluster.kubectl("delete", *everything, "--ignore-not-found", "--wait=false")
