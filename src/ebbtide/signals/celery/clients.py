"""Loads the clients of both of Celery's brokers: a URL that is kept elsewhere may name either."""

import aiormq  # noqa: F401
import redis.asyncio  # noqa: F401
