"""Finding the controller and sending it a request, with the standard library alone."""

import contextlib
import json
import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from ebbtide.model.errors import BadInput, Draining, EbbtideError, NotFound, NotReady, describe

if TYPE_CHECKING:
    from http.client import HTTPConnection
    from socket import socket as Socket
    from ssl import SSLContext

ENDPOINT_FILE = "endpoint.json"
TOKEN_FILE = "token"
CERTIFICATE_FILE = "certificate.pem"
POD_TOKEN_FILE = Path("/var/run/secrets/ebbtide/token")

REDIAL = 0.25
REFUSALS = 12
TAKEOVER = 15.0
"""How long another controller may need to take the lead."""
RETRY_INTERVAL = 0.2
CHUNK_TYPE = "application/vnd.ebbtide.chunk"

T = TypeVar("T")


class Unreachable(NotReady):
    """No connection was made, so the request certainly had no effect."""


class NoLeader(Unreachable):
    """A controller answered, but could not pass the request to one that leads."""


class Throttled(NotReady):
    """The token has asked too much lately, and the request had no effect."""

    retry_after = 1.0


class Unanswered(EbbtideError):
    """The request was sent, and may have counted."""


_ERRORS: dict[int, type[EbbtideError]] = {
    400: BadInput,
    404: NotFound,
    409: Draining,
    413: BadInput,
    502: Unanswered,
    503: NotReady,
}


class Endpoint(NamedTuple):
    url: str
    ca_file: str | None = None

    @property
    def full_url(self) -> str:
        """With a scheme, which a user may leave out."""
        return self.url if "://" in self.url else f"http://{self.url}"

    @property
    def secured(self) -> "Endpoint":
        """A controller that publishes a certificate with a plain URL serves TLS there too."""
        if self.ca_file and self.url.startswith("http://"):
            return Endpoint(self.url.replace("http", "https", 1), self.ca_file)
        return self


Connections = dict[Endpoint, list[tuple["HTTPConnection", str]]]


def read_text(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError):
        return None


def read_endpoint(path: Path) -> Endpoint | None:
    try:
        data = json.loads(read_text(path) or "")
        return Endpoint(str(data["url"]), data.get("ca_file"))
    except (ValueError, KeyError, TypeError):
        return None


def worker_credentials() -> tuple[Endpoint, str]:
    variables = os.environ
    endpoint = Endpoint(variables.get("EBBTIDE_URL", ""), variables.get("EBBTIDE_CA_FILE"))
    # Both files are read each time: a controller may move, and a pod's token is rotated.
    if (path := variables.get("EBBTIDE_ENDPOINT_FILE")) and (found := read_endpoint(Path(path))):
        endpoint = found.secured
    token_file = Path(variables.get("EBBTIDE_WORKER_TOKEN_FILE") or POD_TOKEN_FILE)
    token = variables.get("EBBTIDE_WORKER_TOKEN") or read_text(token_file)
    if not endpoint.url:
        raise BadInput("a worker needs EBBTIDE_URL; for pods, give 'ebbtide up' an --advertise")
    if not token:
        raise BadInput(f"a worker needs EBBTIDE_WORKER_TOKEN, or a pod's token in {token_file}")
    return endpoint, token


def pid_namespace() -> str | None:
    """This process's pid namespace. Processes in the same one mean the same by a pid."""
    try:
        return str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return None


def route(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="", errors="replace") for segment in segments)


def request(
    endpoint: Endpoint,
    token: str,
    method: str,
    path: str,
    *,
    body: Mapping[str, object] | bytes | None = None,
    query: Mapping[str, object] | None = None,
    timeout: float,
    spare: "list[tuple[HTTPConnection, str]] | None" = None,
) -> Any:
    """Follows no redirect and uses no proxy, so the token goes nowhere else.

    `spare` keeps this endpoint's connections open. One may have gone stale, so it is only for
    requests that can be repeated.
    """
    from http.client import HTTPException

    if not (token.isascii() and token.isprintable()):
        raise BadInput("the token has characters that cannot go into a header")
    try:
        is_json = not (body is None or isinstance(body, bytes))
        payload: Any = json.dumps(body, allow_nan=False) if is_json else body
    except ValueError:
        raise BadInput("a number must be finite") from None
    except TypeError as error:
        raise BadInput(f"give text, numbers, lists and maps: {error}") from None
    content_type = CHUNK_TYPE if isinstance(body, bytes) else "application/json"
    given = {key: value for key, value in (query or {}).items() if value is not None}
    try:
        connection, prefix = (spare or []).pop()
    except IndexError:
        connection, prefix = _connect(endpoint, timeout)
    try:
        connection.request(
            method,
            prefix + path + (f"?{urlencode(given)}" if given else ""),
            payload,
            {"Authorization": f"Bearer {token}", "Content-Type": content_type},
        )
        response = connection.getresponse()
        content = response.read()
    except (OSError, HTTPException) as error:
        with contextlib.suppress(IndexError):
            # The other connections lead to the same controller, and each would take as long to
            # fail.
            while spare:
                spare.pop()[0].close()
        spare = None
        raise Unanswered(f"the controller did not answer: {describe(error)}") from None
    finally:
        if spare is None:
            connection.close()
    if spare is not None and not response.will_close:
        spare.append((connection, prefix))
    if response.status == 200 and response.getheader("Content-Type") == CHUNK_TYPE:
        return content
    return _answer(response.status, content, response.getheader("Retry-After", ""))


def request_as_worker(
    method: str,
    path: str,
    *,
    body: Mapping[str, object] | bytes | None = None,
    query: Mapping[str, object] | None = None,
    timeout: float,
    connections: Connections | None = None,
) -> Any:
    """Sends a request with this worker's token. `connections` keeps connections open."""
    endpoint, token = worker_credentials()
    spare = None if connections is None else connections.setdefault(endpoint, [])
    return request(
        endpoint, token, method, path, body=body, query=query, timeout=timeout, spare=spare
    )


def through_a_takeover(send: Callable[[], T], timeout: float, *, repeatable: bool) -> T:
    """Retries while another controller takes over. Fails at once if none listens at all."""
    deadline, doubt = math.inf, None
    while True:
        try:
            return send()
        except (Unanswered, Unreachable) as error:
            doubt = error if isinstance(error, Unanswered) else doubt
            if doubt and not repeatable:
                raise
            deadline = min(deadline, time.monotonic() + min(TAKEOVER, timeout))
            if time.monotonic() >= deadline or not isinstance(error, NoLeader | Unanswered):
                raise doubt or error from None
        time.sleep(RETRY_INTERVAL)


def when_allowed(send: Callable[[], T], timeout: float) -> T:
    """Waits for as long as each 429 asks, and tries again, until `timeout` would pass."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return send()
        except Throttled as error:
            if time.monotonic() + error.retry_after > deadline:
                raise
            time.sleep(error.retry_after)


def trusting(ca_file: str | None = None, *, pem: str | None = None) -> "SSLContext":
    import ssl

    context = ssl.create_default_context(cafile=ca_file, cadata=pem)
    # Lets a server's own certificate stand in for the authority that signed it.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # Python 3.13 turns this on, and then refuses an authority as `openssl req -x509` makes it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _connect(endpoint: Endpoint, timeout: float) -> tuple["HTTPConnection", str]:
    from http.client import HTTPConnection, HTTPSConnection, InvalidURL

    try:
        url = urlsplit(endpoint.full_url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise InvalidURL
        tls = trusting(endpoint.ca_file) if url.scheme == "https" else None
        if tls:
            connection: HTTPConnection = HTTPSConnection(
                url.hostname, url.port or 443, timeout=timeout, context=tls
            )
        else:
            connection = HTTPConnection(url.hostname, url.port or 80, timeout=timeout)
        line = _dial((connection.host, connection.port), timeout)
        connection.sock = tls.wrap_socket(line, server_hostname=url.hostname) if tls else line
    except OSError as error:
        address = url.netloc.rpartition("@")[2]
        cause = error.strerror or describe(error)
        hint = "; is 'ebbtide up' running?" if isinstance(error, ConnectionRefusedError) else ""
        raise Unreachable(f"no controller answers at {address}: {cause}{hint}") from None
    except (ValueError, InvalidURL):
        raise BadInput("the controller's URL must look like http://HOST:PORT") from None
    return connection, url.path.rstrip("/")


def _dial(address: tuple[str, int], timeout: float) -> "Socket":
    """Connects with several short attempts, where one long attempt could use up the timeout.

    One address may stand for several controllers, and still lead to a dead one for a while.
    Each attempt may take longer than the last, so that a distant controller is reached too.
    """
    import socket

    deadline, limit, refusals = time.monotonic() + timeout, 0.0, 0
    while (left := deadline - time.monotonic()) > 0:
        limit += REDIAL
        try:
            line = socket.create_connection(address, min(limit, left))
        except TimeoutError:
            continue
        except OSError as error:
            refusals += 1
            if refusals == REFUSALS or isinstance(error, socket.gaierror):
                raise
        else:
            line.settimeout(timeout)
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return line
    raise TimeoutError("timed out")


def _answer(status: int, payload: bytes, retry_after: str = "") -> Any:
    try:
        answer = json.loads(payload)
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or (status != 200 and "error" not in answer):
        raise EbbtideError(f"the reply (status {status}) is not from an Ebbtide controller")
    if status == 503 and answer.get("attempted") is False:
        raise NoLeader(str(answer["error"]))
    if status == 429:
        throttled = Throttled(str(answer["error"]))
        if retry_after.isascii() and retry_after.isdigit():
            throttled.retry_after = max(float(retry_after), RETRY_INTERVAL)
        raise throttled
    if status != 200:
        raise _ERRORS.get(status, EbbtideError)(str(answer["error"]))
    return answer
