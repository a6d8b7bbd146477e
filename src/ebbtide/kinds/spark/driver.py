"""Reading one program's stages and executors from its driver's REST API."""

import json
import re
import time
from collections import Counter
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

from ebbtide.kinds.spark import stages
from ebbtide.kinds.spark.messages import DEFAULT_PROFILE, ExecutorUse, ProfileLoad, SparkProgram
from ebbtide.kinds.spark.program_settings import ProgramSettings
from ebbtide.kinds.spark.requests import profile_of
from ebbtide.kinds.spark.stages import Stage
from ebbtide.model.profile import Profile

_LINGER = 2.0
"""Between two jobs nothing seems to need any data, so a stage counts for this long after it."""
_TIMEOUT = 20.0
_MOST_STAGES = 200
"""A larger job's page would take its driver too long to draw, so its inputs stay unknown."""
_REMEMBERED_OUTPUTS = 10_000
_EDGE = re.compile(rb'class="incoming-edge">(\d+),(\d+)<')
_OPENER = build_opener(ProxyHandler({}))


class Driver:
    """Owns what has been learnt of one driver: its settings, profiles and the shape of its jobs."""

    def __init__(self, url: str, application: str, name: str) -> None:
        self._url = url
        self._api = f"api/v1/applications/{quote(application, safe='')}"
        self._name = name
        self.settings = ProgramSettings({})
        self._profiles: dict[int, Profile] = {}
        self._edges: dict[int, list[tuple[int, int]] | None] = {}
        """By job, the pairs of RDDs that a shuffle joins."""
        self._writers: dict[int, int] = {}
        self._made_by: dict[int, int] = {}
        """By the last RDD of a stage: the stage's profile, and the stage that really ran."""
        self._progress: dict[tuple[int, int], float] = {}
        """When each stage was first seen with its present number of finished tasks."""
        self._idle_since: dict[tuple[str, int], float] = {}
        """By executor and its count of tasks, a time before which it cannot have become idle."""
        self._recent: list[tuple[float, dict[int, ProfileLoad]]] = []
        self._last_began = time.monotonic()

    def read(self) -> SparkProgram:
        """Asks the driver, and blocks until it has replied."""
        began = time.monotonic()
        listed = self._json("stages?status=active&status=pending")
        executors = [each for each in self._json("allexecutors") if each["id"] != "driver"]
        used = {DEFAULT_PROFILE, *(each["resourceProfileId"] for each in (*listed, *executors))}
        if used - self._profiles.keys():
            self._read_environment()
        jobs = self._json("jobs?status=running") if listed else []
        program = SparkProgram(
            jobs=[job["jobId"] for job in jobs],
            name=self._name,
            loads=self._loads(self._stages(listed, jobs), executors),
            executors=self._uses(executors),
            why_immovable=self.settings.why_immovable,
        )
        self._last_began = began
        return program

    def _loads(self, found: list[Stage], executors: list[dict[str, Any]]) -> dict[int, ProfileLoad]:
        profiles = self._profiles
        if not self.settings.is_dynamic:
            profiles = {DEFAULT_PROFILE: profiles[DEFAULT_PROFILE]}
        slots: Counter[int] = Counter()
        for each in executors:
            if each["isActive"] and (profile := profiles.get(id := each["resourceProfileId"])):
                counts_as = max(1, each["totalCores"] // int(profile.executor.cores or 1))
                slots[id] += counts_as * profile.tasks_per_executor
        loads = stages.loads(found, profiles, self.settings.limits, slots, self._writers)
        now = time.monotonic()
        self._recent = [*(each for each in self._recent if now - each[0] < _LINGER), (now, loads)]
        return stages.lingering([loads for _, loads in self._recent])

    def _uses(self, executors: list[dict[str, Any]]) -> dict[str, ExecutorUse]:
        moves = [e["removeTime"] for e in executors if "decommission" in e.get("removeReason", "")]
        live = {(e["id"], e["totalTasks"]): e for e in executors if e["isActive"]}
        self._idle_since = {
            key: self._last_began
            if each["activeTasks"]
            else self._idle_since.get(key, self._last_began)
            for key, each in live.items()
        }
        expiring_before = time.monotonic() - self.settings.safe_idle_time
        return {
            each["id"]: ExecutorUse(
                tasks=max(0, each["activeTasks"]),
                cached_blocks=max(0, each["rddBlocks"]),
                # The driver's sizes include broadcasts, which never move.
                cached_in_memory=max(0, each["memoryUsed"]) if each["rddBlocks"] else 0,
                cached_on_disk=max(0, each["diskUsed"]) if each["rddBlocks"] else 0,
                free_memory=max(0, each["maxMemory"] - each["memoryUsed"]),
                may_have_received=each["addTime"] < max(moves, default=""),
                may_expire=self._idle_since[key] < expiring_before,
            )
            for key, each in live.items()
        }

    def _stages(self, listed: list[dict[str, Any]], jobs: list[dict[str, Any]]) -> list[Stage]:
        self._edges = {job["jobId"]: self._edges_of(job) for job in jobs}
        edges = {id: self._edges[job["jobId"]] for job in jobs for id in job["stageIds"]}
        now, keys = time.monotonic(), [(s["stageId"], s["numCompletedIndices"]) for s in listed]
        self._progress = {key: self._progress.get(key, now) for key in keys}
        found, is_dynamic = [], self.settings.is_dynamic
        for each, key in zip(listed, keys, strict=True):
            rdds, pairs = set(each["rddIds"]), edges.get(each["stageId"])
            inputs = None if pairs is None else [a for a, b in pairs if b in rdds and a not in rdds]
            done = each["numCompleteTasks"]
            stage = Stage(
                output=max(rdds),
                inputs=inputs,
                # Without dynamic allocation, the tasks of every profile run on default executors.
                profile=each["resourceProfileId"] if is_dynamic else DEFAULT_PROFILE,
                is_active=each["status"] == "ACTIVE",
                tasks=each["numTasks"],
                finished=each["numCompletedIndices"],
                task_time=each["executorRunTime"] / 1000 / done if done else None,
                since_progress=now - self._progress[key],
                has_written=bool(each["shuffleWriteBytes"]),
                has_read_all=self._has_read_all(each, inputs),
            )
            self._writers[stage.output] = stage.profile
            if stage.is_active:
                self._made_by[stage.output] = each["stageId"]
            found.append(stage)
        while len(self._writers) > _REMEMBERED_OUTPUTS:
            del self._writers[oldest := next(iter(self._writers))]
            self._made_by.pop(oldest, None)
        return found

    def _has_read_all(self, stage: dict[str, Any], inputs: list[int] | None) -> bool:
        started = stage["numCompletedIndices"] + stage["numActiveTasks"]
        is_exact = not (stage["numFailedTasks"] or stage["numKilledTasks"])
        if not (inputs and is_exact and started == stage["numTasks"]):
            return False
        try:
            paths = [f"stages/{self._made_by[output]}?details=false" for output in inputs]
            attempts = [attempt for path in paths for attempt in self._json(path)]
        except (KeyError, HTTPError):  # The stage was too short to be seen, or has been forgotten.
            return False
        return bool(stage["shuffleReadBytes"] >= sum(a["shuffleWriteBytes"] for a in attempts))

    def _edges_of(self, job: dict[str, Any]) -> list[tuple[int, int]] | None:
        """Only a job's web page says which stage reads which. The API does not."""
        if job["jobId"] in self._edges:
            return self._edges[job["jobId"]]
        if (count := len(job["stageIds"])) == 1:
            return []
        page = self._get(f"jobs/job/?id={job['jobId']}") if count <= _MOST_STAGES else b""
        return [(int(a), int(b)) for a, b in _EDGE.findall(page)] or None

    def _read_environment(self) -> None:
        environment = self._json("environment")
        self.settings = ProgramSettings(dict(environment["sparkProperties"]))
        requests = {
            each["id"]: (each["executorResources"], each["taskResources"])
            for each in environment["resourceProfiles"]
        }
        default = requests[DEFAULT_PROFILE]
        self._profiles = {id: profile_of(*own, default) for id, own in requests.items()}

    def _json(self, path: str) -> Any:
        return json.loads(self._get(f"{self._api}/{path}"))

    def _get(self, path: str) -> bytes:
        with _OPENER.open(f"{self._url}/{path}", timeout=_TIMEOUT) as reply:
            return bytes(reply.read())
