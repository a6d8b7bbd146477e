"""Runs a thread for each vreplica that this worker is given."""

import logging
import threading

from ebbtide.worker import assignments

# With `print`, the lines of two threads can run into each other.
logging.basicConfig(level=logging.INFO, format="%(message)s")
log = logging.getLogger(__name__)


def consume(topic: str, number: int, stop: threading.Event) -> None:
    log.info("reading %s, part %d", topic, number)
    stop.wait()
    log.info("left %s, part %d", topic, number)


running: dict[tuple[str, int], tuple[threading.Thread, threading.Event]] = {}
for assignment in assignments():
    wanted = {
        (share.config.get("topic", tenant), number)
        for tenant, share in assignment.items()
        for number in share.vreplicas
    }
    for key in running.keys() - wanted:
        thread, stop = running.pop(key)
        stop.set()
        thread.join()  # The next turn of the loop tells the controller that it has stopped.
    for key in wanted - running.keys():
        stop = threading.Event()
        thread = threading.Thread(target=consume, args=(*key, stop), daemon=True)
        running[key] = thread, stop
        thread.start()
