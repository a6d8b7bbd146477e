"""KEDA's side of the external scaler. It shares no code with the server."""

import contextlib
import json
import struct
import subprocess
import sys
from pathlib import Path

import grpc

from tests.support.waiting import TIMEOUT, until


def delimited(number, data):
    data = data.encode() if isinstance(data, str) else data
    size, prefix = len(data), bytearray([number << 3 | 2])
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + data


def fields(data):
    """As (number, value) pairs."""
    stream, found = iter(data), []

    def varint():
        value = shift = 0
        while (byte := next(stream)) > 127:
            value, shift = value | (byte & 127) << shift, shift + 7
        return value | byte << shift

    def take(count):
        return bytes(next(stream) for _ in range(count))

    readers = {0: varint, 1: lambda: struct.unpack("<d", take(8))[0], 2: lambda: take(varint())}
    for tag in stream:
        found.append((tag >> 3, readers[tag & 7]()))
    return found


class Keda:
    """One trigger."""

    def __init__(self, address, credentials=None, **metadata):
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        pairs = {"scalerAddress": address, **metadata}.items()
        entries = (delimited(3, delimited(1, key) + delimited(2, value)) for key, value in pairs)
        self.ref = delimited(1, "object") + delimited(2, "namespace") + b"".join(entries)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.channel.close()

    def call(self, method, request=None):
        call = self.channel.unary_unary(f"/externalscaler.ExternalScaler/{method}")
        return fields(call(self.ref if request is None else request, timeout=TIMEOUT))

    def stream(self, method="StreamIsActive"):
        call = self.channel.unary_stream(f"/externalscaler.ExternalScaler/{method}")
        return (fields(reply) == [(1, 1)] for reply in call(self.ref, timeout=TIMEOUT))

    def metric(self):
        [(number, spec)] = self.call("GetMetricSpec")
        name = dict(fields(spec))[1]
        assert (number, fields(spec)) == (1, [(1, name), (2, 1), (3, 1.0)])
        return name

    def poll(self):
        """The calls of one poll, in KEDA's order. Returns the count."""
        name = self.metric()
        [(number, value)] = self.call("GetMetrics", delimited(1, self.ref) + delimited(2, name))
        value = {2: 0, 3: 0.0} | dict(fields(value))
        assert (number, value[1], value[2]) == (1, name, value[3])
        self.active = self.call("IsActive") == [(1, 1)]
        return value[2]

    def reads(self, count):
        def there():
            with contextlib.suppress(grpc.RpcError):
                return self.poll() == count and self.active == bool(count)

        until(there)

    def refusal(self):
        """The status's name and text, or None if a poll succeeds."""
        try:
            self.poll()
        except grpc.RpcError as error:
            return error.code().name, error.details()
        return None


class DistantKeda:
    """In a process of its own, for the test cluster.

    gRPC's threads stay in the network in which they started, for every later test of the process.
    """

    def __init__(self, metadata, pems=()):
        """The files are the authority, and the client's key and certificate."""
        command = [sys.executable, "-m", __spec__.name, json.dumps(metadata), *pems]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.communicate()

    def poll(self):
        """The count, or the refusal."""
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()
        return json.loads(self._process.stdout.readline())

    def reads(self, count):
        until(lambda: self.poll() == count)


def _answer(metadata, *pems):
    credentials = pems and grpc.ssl_channel_credentials(*(Path(p).read_bytes() for p in pems))
    metadata = json.loads(metadata)
    with Keda(metadata.pop("scalerAddress"), credentials, **metadata) as keda:
        for _ in sys.stdin:
            try:
                count = keda.poll()
            except grpc.RpcError as error:
                count = error.details()
            print(json.dumps(count), flush=True)


if __name__ == "__main__":
    _answer(*sys.argv[1:])
