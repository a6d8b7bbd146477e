"""`busy_probe`: asking a worker whether it is busy. Only a clear "no" counts as idle."""

import asyncio
import json
from collections.abc import Mapping, Sequence

from ebbtide.model.abilities import RunsCommands
from ebbtide.model.backend import Fleet
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.probe import Probe
from ebbtide.model.reading import Unavailable
from ebbtide.model.settings import SettingError
from ebbtide.model.signal import SHORTEST_CONFINED_INTERVAL, TOO_OFTEN, Activity
from ebbtide.model.units import Period
from ebbtide.model.worker import Instance
from ebbtide.probes.command import failure
from ebbtide.probes.http import ask
from ebbtide.support.text import quoted

_WORDS = {"busy": True, "true": True, "idle": False, "false": False}


class BusyProbeSettings(Probe):
    safe_keys = "interval"

    interval: Period = 1.0
    """The time between two polls."""

    def check_confined(self) -> None:
        if self.interval < SHORTEST_CONFINED_INTERVAL:
            raise SettingError(TOO_OFTEN, "interval")


class BusyProbe:
    name = "busy_probe"
    finishes_on_sigterm = False

    def __init__(self, settings: BusyProbeSettings) -> None:
        self.source = settings.model_dump_json(exclude_defaults=True)
        self.interval = settings.interval
        # Each worker has its own timeout, so that a hung worker does not fail the others' answers.
        self.timeout = settings.timeout + 5
        self._settings = settings

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, Activity]:
        answers = await asyncio.gather(*(self._answer(worker, fleet) for worker in workers))
        return {worker.name: answer for worker, answer in zip(workers, answers, strict=True)}

    async def close(self) -> None:
        """Nothing stays open between polls."""

    async def _answer(self, worker: Instance, fleet: Fleet) -> Activity:
        try:
            return "busy" if await self._is_busy(worker, fleet) else None
        except EbbtideError as error:
            return Unavailable(describe(error))

    async def _is_busy(self, worker: Instance, fleet: Fleet) -> bool:
        if self._settings.run is None:
            status, text = await ask(self._settings, worker)
            if status != 200:
                raise EbbtideError(f"status {status}")
            if (busy := _says_busy(text)) is None:
                raise EbbtideError(f"{quoted(text.strip())} is not busy, idle or a number")
            return busy

        if not isinstance(fleet, RunsCommands):
            raise EbbtideError("the pool's backend cannot run a command in a worker; use 'path'")
        result = await fleet.execute(worker.name, self._settings.run, self._settings.timeout)
        busy = _says_busy(result.stdout)
        # `test` and `pgrep` say no with exit code 1. A failing script does too, but prints
        # something.
        complains = result.stderr.strip() or (busy is None and result.stdout.strip())
        if result.code != 0 and (result.code != 1 or complains):
            raise EbbtideError(failure(result))
        return result.code == 0 if busy is None else busy


def _says_busy(text: str) -> bool | None:
    if (word := text.strip().lower()) in _WORDS:
        return _WORDS[word]
    try:
        answer = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if isinstance(answer, dict):
        answer = answer.get("busy")
    return answer > 0 if isinstance(answer, int | float) and answer >= 0 else None
