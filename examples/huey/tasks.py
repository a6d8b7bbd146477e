"""An ordinary huey task. It knows nothing of Ebbtide."""

import os
import time
from pathlib import Path

from huey import RedisHuey

huey = RedisHuey("thumbnails", url=os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))


@huey.task()
def thumbnail(name: str, seconds: float) -> None:
    with Path("ledger.txt").open("a", buffering=1) as ledger:
        ledger.write(f"started {name}\n")
        time.sleep(seconds)
        ledger.write(f"finished {name}\n")
