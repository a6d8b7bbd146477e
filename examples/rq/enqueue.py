"""Queues jobs of mixed length: python enqueue.py [COUNT]"""

import os
import sys

from redis import Redis
from rq import Queue

count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
redis = Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))
queue = Queue("thumbnails", connection=redis)
for number in range(count):
    # The last few are long, so that they still run when the pool shrinks.
    seconds = 20 if number >= count - 3 else 2 if number % 10 == 0 else 0.1
    queue.enqueue("tasks.thumbnail", number, seconds)
print(f"queued {count} jobs")
