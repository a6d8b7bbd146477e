import sys

from redis import Redis
from rq import Queue

from tests.support.waiting import until

# A stock worker, except that it always takes a job just as its signal arrives.
UNLUCKY_WORKER = """
import rq

class Worker(rq.Worker):
    def handle_warm_shutdown_request(self):
        self.queues[0].enqueue("os.getpid", job_id="dropped")
        self.queues[0].pop_job_id()
"""


def test_a_controller_puts_back_a_dropped_job_before_it_exits(project, redis_server):
    url = redis_server.url
    project.write(UNLUCKY_WORKER, "unlucky.py")
    project.write(f"""
        pools:
          p:
            run: {sys.executable} -m rq.cli worker high low --url {url} -w unlucky.Worker
            min_replicas: 1
            max_replicas: 1
            stop_timeout: 2s
            rules: [{{type: rq, url: "{url}", queue: [high, low], target: 1}}]
        """)
    with Redis.from_url(url) as client:
        project.up()
        until(lambda: client.info("clients")["blocked_clients"])
        assert project.stop() == 0
        assert Queue("high", connection=client).job_ids == ["dropped"]
