"""The generated queries, in a real Prometheus that follows a real controller."""

import json
import signal

from ebbtide.kinds.jobs.values import DefinitionId
from tests.keda.printing import printed
from tests.support.servers import Prometheus, Pushgateway, free_port
from tests.support.waiting import until

AWKWARD = 'Flügel "2" \\n {a=~".*"} 🛩/100%'
PER_DEFINITION = {"kind": "jobs", "max_replicas": 1}
LASTING = {**PER_DEFINITION, "mode": "deployment", "application": "fluent:2"}


def test_queries_count_pending_and_running_jobs_and_never_a_stale_series(project, tmp_path):
    address = f"127.0.0.1:{free_port()}"

    def query(project=None, **keys):
        keda = {"trigger": "prometheus", "server": "http://p", **keys}
        pool = {**(PER_DEFINITION if project else LASTING), "keda": keda}
        flags = [f"--group={DefinitionId(project, 't')}"] if project else []
        thing = printed(tmp_path, {"p": pool}, *flags)[-1]
        return thing["spec"]["triggers"][0]["metadata"]["query"]

    def submit(count, name, definition="t", **keys):
        job = {"project": name, "task_definition": definition, "command": ["sleep", "600"]}
        return project.client.submit([{**job, **keys}] * count)[0]

    with (
        Pushgateway() as gateway,
        Prometheus(tmp_path, scraped=f"http://{address}", gateway=gateway.url) as prometheus,
    ):
        pools = {"p": PER_DEFINITION, "lasting": LASTING}
        project.write(json.dumps({"pools": pools}))
        project.up("--listen", address)
        until(lambda: prometheus.query(query()) == [0])
        first = [submit(3, AWKWARD), submit(4, "c", applications=["fluent:2"])]
        submit(5, AWKWARD, "other")
        submit(7, "b")
        submit(2, "d", applications=["fluent"])
        until(lambda: all(project.client.job(id)["state"] == "running" for id in first))
        project.write(json.dumps({"pools": pools, "pushgateway": gateway.url}))

        counts = {AWKWARD: [3], "b": [7], None: [6], "Flügel": []}
        for source in ({"labels": {"job": "scraped"}}, {"labels": {"job": "ebbtide"}}, {}):
            wanted = {query(name, **source): count for name, count in counts.items()}
            until(lambda wanted=wanted: {q: prometheus.query(q) for q in wanted} == wanted)
        assert prometheus.query('sum(ebbtide_running_jobs{job="scraped"})') == [2]

        project.stop(signal.SIGKILL)
        scraped, impatient = query(labels={"job": "scraped"}), query(stale_after=3)
        until(lambda: prometheus.query(scraped) == prometheus.query(impatient) == [])
        assert prometheus.query(query()) == [6]  # The Pushgateway still has it.
