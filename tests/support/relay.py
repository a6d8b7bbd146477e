"""A TCP relay: a Service in front of several servers, or a network that stalls."""

import contextlib
import itertools
import socket
import threading


class Relay:
    """Each connection goes to the next target that takes it."""

    def __init__(self, *targets, host="127.0.0.1", port=0):
        self.targets = list(targets)
        self.withheld = 0
        """The bytes for a target that have come while it was stalled."""
        self._listener = socket.create_server((host, port))
        self.port = self._listener.getsockname()[1]
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = [self._listener]
        self._start(self._accept)

    def stall(self):
        """Nothing is lost, and neither end is told."""
        self._flowing.clear()

    def flow(self):
        self._flowing.set()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.flow()
        for each in self._sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _start(self, work, *arguments):
        def run():
            with contextlib.suppress(OSError):
                work(*arguments)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        for turn in itertools.count():
            near = self._listener.accept()[0]
            first = turn % len(self.targets)
            for target in self.targets[first:] + self.targets[:first]:
                with contextlib.suppress(OSError):
                    far = socket.create_connection(target)
                    self._sockets += [near, far]
                    self._start(self._pour, near, far, True)
                    self._start(self._pour, far, near, False)
                    break
            else:
                near.close()

    def _pour(self, source, sink, is_request):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            while data := source.recv(2**16):
                self.withheld += len(data) * (is_request and not self._flowing.is_set())
                self._flowing.wait()
                sink.sendall(data)
        finally:
            self._flowing.wait()
            sink.shutdown(socket.SHUT_RDWR)
