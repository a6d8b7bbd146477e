"""A real RabbitMQ node, and a relay that can be cut."""

import asyncio
import contextlib
import itertools
import json
import os
import subprocess
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen

import pytest

from ebbtide.model.errors import EbbtideError
from tests.support.servers import Server, free_port, listens, missing, program
from tests.support.waiting import TIMEOUT, until

_NODE = pytest.StashKey()
ONE_NODE = pytest.mark.xdist_group("rabbitmq")


class Certificates:
    """An authority, and what it has signed for a server at 127.0.0.1 and for a client."""

    def __init__(self, directory):
        self._directory = directory
        # From Python 3.13, some clients refuse an authority that does not state its key usage.
        self.ca, ca_key = self._make("ca", "-addext", "keyUsage=critical,keyCertSign")
        signed = ("-CA", self.ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE")
        self.server = self._make("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
        cert, key = self._make("client", *signed)
        self.client = {"ca_file": self.ca, "cert_file": cert, "key_file": key}

    def _make(self, name, *options):
        cert, key = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        command = [program("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", *options]
        subprocess.run([*command, "-keyout", key, "-out", cert], check=True, capture_output=True)
        return cert, key


class Epmd(Server):
    def __init__(self):
        super().__init__()
        epmd = program("epmd", "rabbitmq-server")
        self.command = [epmd, "-address", "127.0.0.1", "-port", str(self.port)]


class RabbitMq(Server):
    PASSWORD = "not/for:logs"

    def __init__(self, home, epmd_port, *, host="127.0.0.1", statistics_interval=500):
        """`host` is one more address for AMQP. RabbitMQ's own `statistics_interval` is 5000."""
        self._hosts, self._statistics_interval = {"127.0.0.1", host}, statistics_interval
        # The one on the path switches to the system's user and directories.
        self.command = [Path("/usr/lib/rabbitmq/bin/rabbitmq-server")]
        if not self.command[0].exists():
            missing("rabbitmq-server (apt-get install rabbitmq-server)")
        variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_ALLOW_INPUT": "true",  # Makes the script exec, so the pid is the node's.
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(home / "none"),
            "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(home / "data"),
            "RABBITMQ_LOG_BASE": str(home / "log"),
        }
        super().__init__(env=variables, cwd=home, stdin=subprocess.PIPE)
        self.ports = {"amqp": self.port} | {s: free_port() for s in ("amqps", "http", "https")}
        self.certificates = Certificates(home)
        self._numbers = itertools.count()
        (home / "plugins").write_text("[rabbitmq_management, rabbitmq_auth_mechanism_ssl].")
        (home / "rabbitmq.config").write_text(self._settings())

    def _settings(self):
        ports, (cert, key) = self.ports, self.certificates.server
        tls = f"""[{{cacertfile, "{self.certificates.ca}"}}, {{certfile, "{cert}"}},
            {{keyfile, "{key}"}}, {{verify, verify_peer}}, {{fail_if_no_peer_cert, true}}]"""
        listeners = ", ".join(f'{{"{host}", {ports["amqp"]}}}' for host in self._hosts)
        return f"""[
            {{rabbit, [
                {{tcp_listeners, [{listeners}]}},
                {{ssl_listeners, [{{"127.0.0.1", {ports["amqps"]}}}]}},
                {{ssl_options, {tls}}},
                {{auth_mechanisms, ['PLAIN', 'AMQPLAIN', 'EXTERNAL']}},
                {{ssl_cert_login_from, common_name}},
                {{collect_statistics_interval, {self._statistics_interval}}},
                {{quorum_tick_interval, 500}},
                {{default_user, <<"client">>}},
                {{default_pass, <<"{self.PASSWORD}">>}}]}},
            {{rabbitmq_management, [
                {{tcp_config, [{{ip, "127.0.0.1"}}, {{port, {ports["http"]}}}]}},
                {{ssl_config, [{{ip, "127.0.0.1"}}, {{port, {ports["https"]}}} | {tls}]}}]}}]."""

    def is_ready(self):
        with contextlib.suppress(OSError):
            return all(map(listens, self.ports.values())) and self.api("GET", "vhosts")

    def start(self):
        self.process = subprocess.Popen(self.command, **self._options)
        try:
            # It needs some 8 s of CPU, which a loaded machine is slow to give.
            until(lambda: self.process.poll() is not None or self.is_ready(), 3 * TIMEOUT)
            assert self.process.poll() is None, f"see the log in {self._options['cwd']}"
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        super().stop()
        self.process.stdin.close()

    def api(self, method, path, **body):
        login = b64encode(f"client:{self.PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        url = f"http://127.0.0.1:{self.ports['http']}/api/{path}"
        data = None if method == "GET" else json.dumps(body).encode()
        with urlopen(Request(url, data, headers, method=method)) as reply:
            return json.loads(reply.read() or "null")

    def new_vhost(self):
        name = f"test{next(self._numbers)}"
        self.api("PUT", f"vhosts/{name}")
        return name

    def url(self, scheme, vhost, port=None):
        login = f"client:{quote(self.PASSWORD, safe='')}"
        return f"{scheme}://{login}@127.0.0.1:{port or self.ports[scheme]}/{vhost}"


def rabbitmq_node(request):
    """One for the whole run, since it is slow to boot. Mark the test with `ONE_NODE`."""
    config = request.config
    if _NODE not in config.stash:
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        home = request.getfixturevalue("tmp_path_factory").mktemp("rabbitmq")
        epmd = stack.enter_context(Epmd())
        config.stash[_NODE] = stack.enter_context(RabbitMq(home, epmd.port))
    return config.stash[_NODE]


class Relay:
    """Passes connections on to a port. While it is stopped, the server seems to be down."""

    def __init__(self, upstream, tls=None):
        self.upstream = upstream
        self.port = free_port()
        self._tls = tls
        self._writers = set()

    async def start(self):
        self._server = await asyncio.start_server(
            self._serve, "127.0.0.1", self.port, ssl=self._tls
        )
        return self

    async def stop(self, *exception):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        while self._writers:
            await asyncio.sleep(0.01)

    __aenter__, __aexit__ = start, stop

    async def carry(self, client, server):
        async def copy(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError):
                while data := await reader.read(65536):
                    writer.write(data)

        await asyncio.gather(copy(client[0], server[1]), copy(server[0], client[1]))

    async def _serve(self, reader, writer):
        if not self._server.is_serving():  # It was accepted just before the stop.
            writer.transport.abort()
            return
        self._writers.add(writer)
        try:
            with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
                server = await asyncio.open_connection("127.0.0.1", self.upstream)
                with contextlib.closing(server[1]):
                    await self.carry((reader, writer), server)
        finally:
            self._writers.discard(writer)


async def failure(signal):
    """The cause, whether the signal returns it or raises it."""
    try:
        return (await signal.read()).cause
    except EbbtideError as error:
        return str(error)
