"""An ordinary arq job, and its worker's settings. They know nothing of Ebbtide."""

import asyncio
import os
from pathlib import Path

from arq.connections import RedisSettings


async def thumbnail(context: dict, name: str, seconds: float) -> None:
    record(f"started {name}")
    await asyncio.sleep(seconds)
    record(f"finished {name}")


def record(line: str) -> None:
    with Path("ledger.txt").open("a") as ledger:
        ledger.write(f"{line}\n")


class WorkerSettings:
    functions = (thumbnail,)
    redis_settings = RedisSettings.from_dsn(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))
    max_jobs = 2
    job_timeout = 300
    # Without this setting, arq cancels its running jobs on SIGTERM.
    job_completion_wait = job_timeout + 10
