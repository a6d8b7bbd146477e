"""Workers' own clocks, to compare with the time that Ebbtide has counted."""

import time

_CLOCK = """
import os, pathlib, threading, time
clock = pathlib.Path({directory!r}, os.urandom(8).hex())
clock.write_text(str(time.time()))

def tick():
    while True:
        time.sleep(0.1)
        clock.touch()

threading.Thread(target=tick, daemon=True).start()
"""
_ROUNDING = 2
"""Schedulers give a worker's start and its end in whole seconds."""
_SLOW_NEWS = 30
"""On a busy machine, a scheduler can take a while to notice that a worker has ended."""


class Clocks:
    """Owns a directory in which each worker notes its start, and then keeps touching that file."""

    def __init__(self, directory):
        self._directory, self._made_at = directory, time.time()
        directory.mkdir()
        directory.chmod(0o777)

    def run(self, script):
        """The keys of a pool whose workers run this Python script, and keep a clock."""
        return {"run": ["python", "-c", _CLOCK.format(directory=str(self._directory)) + script]}

    def run_in_pods(self, script):
        volume = {"name": "clocks", "hostPath": {"path": str(self._directory)}}
        mount = {"name": "clocks", "mountPath": str(self._directory)}
        spec = {"volumes": [volume], "containers": [{"volumeMounts": [mount]}]}
        return {**self.run(script), "pod_template": {"spec": spec}}

    def check(self, client, pool):
        """Asserts that the pool's time agrees with the clocks, and returns its figures.

        A worker costs from when it has a machine, which can be long before its program starts.
        """
        report = client.cost(pool=pool)
        counted, lives = report["total"]["worker_seconds"], []
        for file in self._directory.iterdir():
            if text := file.read_text():
                lives.append((float(text), min(file.stat().st_mtime, report["until"])))
        own = sum(end - start for start, end in lives)
        print(f"{counted:.1f} worker-seconds were counted, and {len(lives)} clocks say {own:.1f}")
        most = sum(end + _SLOW_NEWS - self._made_at for _, end in lives)
        assert own - _ROUNDING * len(lives) < counted < most
        return report["total"]
