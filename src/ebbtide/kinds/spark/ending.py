"""What a pool that is ending still waits for."""

from collections.abc import Mapping

from ebbtide.kinds.spark.messages import SparkProgram


class LastJobs:
    """Owns the ids of the jobs that each program was running when the pool began to end.

    Later jobs are not waited for, or a streaming program would keep the pool for ever.
    """

    def __init__(self) -> None:
        self._jobs: dict[str, set[int]] = {}

    def programs_at_work(self, programs: Mapping[str, SparkProgram]) -> list[str]:
        return [id for id, program in programs.items() if self._is_at_work(id, program)]

    def _is_at_work(self, id: str, program: SparkProgram) -> bool:
        if program.jobs is None:
            return any(load.wanted for load in program.loads.values())
        return bool(self._jobs.setdefault(id, set(program.jobs)).intersection(program.jobs))
