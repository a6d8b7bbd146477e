"""An ordinary RQ task. It knows nothing of Ebbtide."""

import time

from rq import get_current_job


def thumbnail(number: int, seconds: float) -> None:
    job = get_current_job()
    assert job
    job.connection.rpush("thumbnails:started", number)
    time.sleep(seconds)
    job.connection.rpush("thumbnails:finished", number)
