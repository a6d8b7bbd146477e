"""Real controllers that share a PostgreSQL store and an address."""

import contextlib
import json
import signal
from http.client import HTTPConnection
from urllib.parse import urlsplit

from ebbtide import Client, EbbtideError
from tests.support.project import Project
from tests.support.relay import Relay
from tests.support.servers import free_port
from tests.support.waiting import until

LEASE = 4


class Member(Project):
    """Its line to the store is its own, so that it can be cut."""

    def __init__(self, directory, store, address, advertised):
        directory.mkdir()
        super().__init__(directory)
        self.address, self._advertised = address, advertised
        self.line = Relay(("127.0.0.1", port := urlsplit(store).port))
        self.environment["STORE"] = store.replace(f":{port}/", f":{self.line.port}/")
        self.environment["_EBBTIDE_LEASE"] = str(LEASE)

    def start(self, *flags):
        self.up("--listen", "{}:{}".format(*self.address), "--advertise", self._advertised, *flags)

    def get(self, path):
        with contextlib.closing(HTTPConnection(*self.address, timeout=30)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def is_named(self, name):
        return name.endswith(f":{self.process.pid}")

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class Pair:
    def __init__(self, directory, store, host="127.0.0.1"):
        port = free_port(host)
        self.members = [
            Member(directory / f"c{n}", store, (f"127.0.0.{n}", port), host) for n in (2, 3)
        ]
        self.service = Relay(*(each.address for each in self.members), host=host, port=port)
        self.url = f"http://{host}:{port}"

    def write(self, **file):
        for each in self.members:
            each.write(json.dumps({"store": "${STORE}", **file}))

    @property
    def client(self):
        return Client(self.url, self.members[0].token, timeout=15)

    def roles(self):
        """The leader and its follower, once it has one."""

        def settled():
            with contextlib.suppress(EbbtideError):
                status = self.client.status()
                names = [status["leader"]["name"], *status["leader"]["followers"]]
                found = [each for name in names for each in self.members if each.is_named(name)]
                return len(found) == 2 and not status["problems"] and found

        return until(settled)

    @contextlib.contextmanager
    def without(self, member):
        """As when it fails its readiness probe. Connections that are open stay so."""
        everyone = self.service.targets
        self.service.targets = [each for each in everyone if each != member.address]
        yield
        self.service.targets = everyone

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.service:
            for each in self.members:
                with each.line:
                    each.close()
                print(each.log)
        assert not any("Traceback" in each.log for each in self.members)
