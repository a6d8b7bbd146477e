"""All that an attempt does with files, before its command starts and after it has ended."""

from collections.abc import Callable, Mapping
from typing import Any

from ebbtide.client import _packing
from ebbtide.client._packing import Packed, Source
from ebbtide.evaluator.output import Output
from ebbtide.evaluator.scratch import Scratch
from ebbtide.evaluator.transfer import Transfer
from ebbtide.evaluator.workplace import Workplace
from ebbtide.model.files import Entry

_LONGEST_CLAUSE = 500


class AttemptFiles:
    """Owns an attempt's workplace and its transfer.

    Its steps block, and do not raise. Each returns a clause that fails the attempt, or None.
    """

    def __init__(
        self, job: Mapping[str, Any], output: Output, scratch: Scratch, on_delay: Callable[[], None]
    ) -> None:
        self.transfer = Transfer(job["id"], job["attempt"], on_delay)
        self.place = Workplace(job.get("files") or {}, self.transfer, scratch)
        self._name = f"job-{job['id']}"
        self._output = output

    def prepare(self) -> str | None:
        return self._try("its directory cannot be prepared", lambda: self.place.prepare(self._name))

    def store(self, *, has_failed: bool) -> str | None:
        """Stores the outputs, and the part of a long log that the reports leave out."""
        if has_failed and self.place.hint:
            self._note(self.place.hint)
        problem = self._try("its outputs cannot be stored", lambda: self.place.collect(self._note))
        self._try("the middle of this log cannot be stored", self._store_the_middle_of_the_log)
        return problem and _for_a_report(problem)

    def close(self) -> None:
        self.transfer.close()
        self.place.remove()

    def _store_the_middle_of_the_log(self) -> None:
        if middle := self._output.middle():
            path, offset = middle
            entry = Entry(path=str(offset), size=path.stat().st_size)
            self.transfer.send("log", Packed([Source(path, entry)]))

    def _try(self, failure: str, step: Callable[[], str | None]) -> str | None:
        try:
            return step()
        except Exception as error:  # A thread that raised would leave its job running for ever.
            cause = _packing.about(error) if isinstance(error, OSError) else str(error)
            self._note(clause := _for_a_report(f"{failure}: {cause}"))
            return clause

    def _note(self, text: str) -> None:
        self._output.write(f"ebbtide: {text}\n".encode(errors="replace"))


def _for_a_report(clause: str) -> str:
    """Files' names may be long or not UTF-8, and the controller would refuse such a report."""
    return clause[:_LONGEST_CLAUSE].encode(errors="replace").decode()
