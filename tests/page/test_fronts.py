"""The page as it is reached beyond loopback: over TLS, and under a proxy's prefix."""

import contextlib
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.page.site import TOGETHER
from tests.support.brokers import Certificates
from tests.support.waiting import until

pytestmark = TOGETHER

FILE = "pools: {holder: {run: work, max_replicas: 0}}"
PREFIX = "/tools/ebbtide"


@contextlib.contextmanager
def under_a_prefix(url, prefix):
    """A proxy that strips the prefix, and has nothing outside it."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.closing(HTTPConnection(url.removeprefix("http://"))) as controller:
                controller.request(self.command, self.path.removeprefix(prefix), body, self.headers)
                reply = controller.getresponse()
                self.send_response_only(reply.status)
                for header in reply.getheaders():
                    self.send_header(*header)
                self.end_headers()
                return self.wfile.write(reply.read())

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def pause_the_pool(browser, link):
    browser.open(link)
    browser.use("main a", "holder")
    browser.shows("holder", "h1")
    browser.use("button", "Pause")
    browser.shows("Resume", "button")


def test_it_works_over_tls(own_site, browser, tmp_path):
    cert, key = Certificates(tmp_path).server
    own_site.write(FILE)
    own_site.up("--tls-cert", str(cert), "--tls-key", str(key))
    link = own_site.run("page").strip()
    assert link.startswith("https://127.0.0.1:")
    browser.call("Security.setIgnoreCertificateErrors", ignore=True)  # It lacks our authority.
    pause_the_pool(browser, link)
    until(lambda: "[holder] is paused" in own_site.log)


def test_it_works_under_a_prefix(own_site, browser):
    own_site.write(FILE)
    own_site.up()
    with under_a_prefix(own_site.url, PREFIX) as proxy:
        pause_the_pool(browser, f"{proxy}{PREFIX}/#code={own_site.new_code()}")
        until(lambda: "[holder] is paused" in own_site.log)
    asked = [each for each in browser.requests if each.startswith(f"{proxy}/")]
    assert asked and [each for each in asked if not each.startswith(f"{proxy}{PREFIX}/")] == []
