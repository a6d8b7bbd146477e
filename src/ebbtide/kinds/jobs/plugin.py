"""What the jobs kind adds to the controller."""

from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

from prometheus_client import Metric

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.plugin import ControllerKeys, KindPlugin, PluginContext
from ebbtide.api.routes import Call, Routes
from ebbtide.kinds.jobs import (
    file_routes,
    gauges,
    job_routes,
    output_routes,
    project_routes,
    submit_routes,
)
from ebbtide.kinds.jobs.job_routes import LARGE_BODY
from ebbtide.kinds.jobs.kind import Jobs
from ebbtide.kinds.jobs.messages import Instructions, Report
from ebbtide.kinds.jobs.pushgateway import Pusher
from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.target_wait import goal_for_page
from ebbtide.model.errors import NotReady
from ebbtide.model.kind import KindContext
from ebbtide.model.problem import ProblemType, StatusProblem
from ebbtide.model.team import Scope, name_in
from ebbtide.support.text import plural, quoted

_MOST_PROBLEMS = 5


class JobsPlugin(KindPlugin[Jobs]):
    """Owns the queue that all jobs pools share. It takes jobs even while there is no such pool."""

    routes = Routes["JobsPlugin"]()
    routes.include(submit_routes.routes, lambda plugin: plugin.queue)
    routes.include(job_routes.routes, lambda plugin: plugin.queue)
    routes.include(output_routes.routes, lambda plugin: plugin.queue)
    routes.include(project_routes.routes, lambda plugin: plugin.queue)
    routes.include(file_routes.routes, lambda plugin: plugin.queue)
    routes.include(file_routes.of_evaluators, lambda plugin: plugin.queue_for_workers())
    page_module = files(__package__) / "page.js"
    charted = ("pending", "running")

    def __init__(self, context: PluginContext[Jobs]) -> None:
        super().__init__(context)
        self.queue: JobQueue = JobQueue(context.database, context.clock, context.redact)
        self._pusher = Pusher(self.queue)

    def open(self, context: KindContext) -> Jobs:
        return Jobs(context, self.queue)

    def queue_for_workers(self) -> JobQueue:
        """Raises on a dry run, whose empty store would make an evaluator give up its job."""
        if self.context.dry_run:
            raise NotReady("this controller is on a dry run, and stores nothing")
        return self.queue

    @routes.add(
        "POST",
        "/v1/evaluator",
        needs=Permission.WORK,
        touches=Owner.CALLER,
        max_body=LARGE_BODY,
        needs_store=True,
    )
    async def report_evaluator(self, call: Call[Report]) -> Instructions:
        """Internal: an evaluator reports its jobs, and is given more."""
        caller, context = call.worker, self.context
        context.worker(caller)
        return await context.pool(caller.group.pool).poll(
            caller, call.input, lambda: call.is_connected() and context.may_work(caller)
        )

    def metrics(self) -> Iterable[Metric]:
        return gauges.gather(self.queue)

    def problems(self, scope: Scope) -> Iterable[StatusProblem]:
        """Lists the task definitions whose jobs cannot run until somebody acts, a few per team."""
        listed = Counter[str | None]()
        for id, route in self.queue.router.routes.items():
            queue = self.queue.ledger.queues[id]
            cause = route if isinstance(route, str) else queue.lack_of_room
            if not (cause and queue.pending and scope.has(id.team)) or queue.project.paused:
                continue
            listed[id.team] += 1
            if listed[id.team] <= _MOST_PROBLEMS:
                name = quoted(f"{name_in(id.project)}/{id.name}")
                whose = f" of team {id.team}" if id.team else ""
                jobs = plural(queue.pending, "pending job")
                text = f"Task definition {name}{whose} has {jobs}, but {cause}."
                yield StatusProblem(ProblemType.STUCK_WORK, text, team=id.team)

    def page_data(self, kind: Jobs) -> Mapping[str, Any]:
        return goal_for_page(kind.goal)

    async def load(self) -> None:
        await self.queue.load()

    def start(self) -> None:
        self.queue.start_pruning(self.context.kept_periods)

    def configure(self, keys: ControllerKeys) -> None:
        self._pusher.follow(None if self.context.dry_run else keys.pushgateway)
        self.queue.files.url = keys.files or ""
        self.queue.ledger.limit_storage(keys.all_teams)

    async def close(self) -> None:
        await self._pusher.close()
        await self.queue.close()
