"""Runs a thread for each vreplica that this worker is given."""

import threading

from ebbtide.worker import assignments


def consume(topic: str, number: int, stop: threading.Event) -> None:
    print(f"reading {topic}, part {number}")
    stop.wait()
    print(f"left {topic}, part {number}")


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
