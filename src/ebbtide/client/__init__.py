"""Talking to a running controller."""

import contextlib
import itertools
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from ebbtide.client import _jobs, _transport, _waiting
from ebbtide.client._finding import Finder
from ebbtide.client._log import Log, Restarted
from ebbtide.client._transport import route
from ebbtide.client._waiting import Progress
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.submitted import UNSUCCESSFUL, Submitted, about_existing

if TYPE_CHECKING:
    from ebbtide.client._files import Inputs

__all__ = ["Client"]

_IDS_AT_ONCE = 10_000


class Client:
    """Replies are the API's JSON, and failures are `EbbtideError`s. Threads may share one.

    Without arguments it uses `EBBTIDE_URL` and `EBBTIDE_TOKEN`, or else finds the controller that
    runs in the current directory, or in a folder above it.

    `team`, or `EBBTIDE_TEAM`, names the team to act for. A team's own token does not need it.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        state: str | os.PathLike[str] | None = None,
        ca_file: str | None = None,
        timeout: float = 30.0,
        team: str | None = None,
    ) -> None:
        self._finder = Finder(
            url=url or (None if state else os.environ.get("EBBTIDE_URL")),
            token=token or os.environ.get("EBBTIDE_TOKEN"),
            state=state or os.environ.get("EBBTIDE_STATE"),
            ca_file=ca_file or os.environ.get("EBBTIDE_CA_FILE"),
        )
        self._find = self._finder.find
        self._timeout = timeout
        self._team = team or os.environ.get("EBBTIDE_TEAM") or None

    def event(self, name: str, value: float | None = None, *, add: float | None = None) -> float:
        """Sets the reading of the `event` rules with this name, or adds to it, and returns it."""
        if (value is None) == (add is None):
            raise BadInput("give either a value or add")
        body = {"value": value} if add is None else {"add": add}
        reply = self._request("POST", route("events", name), body, repeatable=add is None)
        return float(reply["value"])

    def status(self) -> dict[str, Any]:
        """The `pools`, and the `problems` of the controller itself."""
        return self._request("GET", route("pools"))

    def pools(self) -> list[dict[str, Any]]:
        return list(self.status()["pools"])

    def pool(self, name: str) -> dict[str, Any]:
        return self._request("GET", route("pools", name))

    def explain(self, pool: str, tenant: str | None = None) -> dict[str, Any]:
        """Why the pool has this many workers, or why one of its tenants has its layout."""
        of_tenant = () if tenant is None else ("tenants", tenant)
        return self._request("GET", route("pools", pool, *of_tenant, "explain"))

    def history(self, pool: str, *, since: float = 0) -> Iterator[dict[str, Any]]:
        """Each second in which work came to the pool. Pages are fetched as they are needed."""
        page: dict[str, Any] = {"next": since}
        while page["next"] is not None:
            path = route("pools", pool, "history")
            page = self._request("GET", path, query={"since": page["next"]})
            yield from page["seconds"]

    def cost(
        self, *, since: float = 0, by: str = "pool", pool: str | None = None
    ) -> dict[str, Any]:
        """The workers' time and its cost, in `rows` by pool, group, team or project."""
        return self._request("GET", route("cost"), query={"since": since, "by": by, "pool": pool})

    def pause(self, pool: str, replicas: int | None = None) -> dict[str, Any]:
        """Keeps the pool at its present count, or at `replicas`, until it is resumed."""
        path = route("pools", pool, "pause")
        return self._request("POST", path, {"replicas": replicas}, repeatable=True)

    def resume(self, pool: str) -> dict[str, Any]:
        return self._request("POST", route("pools", pool, "resume"), repeatable=True)

    def rollback(self, pool: str) -> dict[str, Any]:
        """Goes back to the last good version, until the pool's settings next change."""
        return self._request("POST", route("pools", pool, "rollback"), repeatable=True)

    def forget(self, pool: str) -> None:
        """Deletes what is kept of a pool that has been removed, such as its tenants."""
        self._request("POST", route("pools", pool, "forget"))

    def drain(self, pool: str, worker: str, *, force: bool = False) -> dict[str, Any]:
        """Stops one worker once its holds are gone. With `force` they are disregarded."""
        path = route("pools", pool, "workers", worker, "drain")
        return self._request("POST", path, {"force": force})

    def logs(
        self, pool: str, worker: str, *, lines: int = 100, cursor: str | None = None
    ) -> dict[str, Any]:
        """The `text` of a worker's last lines, and a `cursor` with which to get what follows."""
        path = route("pools", pool, "workers", worker, "logs")
        return self._request("GET", path, query={"lines": lines, "cursor": cursor})

    def submit(self, jobs: Iterable[Mapping[str, Any]]) -> Submitted:
        """Returns the jobs' ids once they are stored. A job is a map, as in POST /v1/jobs.

        Its `command` and `env` may have numbers and paths. Its `inputs` are the paths of files and
        directories here, which are sent unless the controller has them already.

        Many jobs go in several requests. Give each a `key`, and a failed call can be repeated.
        A known key gives the earlier job, and the list's `existing` has the state of each such.
        There is a warning if one of them failed or was cancelled, since it is not run again.
        """
        ids = self._submit(jobs)
        if any(state in UNSUCCESSFUL for state in ids.existing.values()):
            warnings.warn(str(about_existing(ids.existing)), stacklevel=2)
        return ids

    def job(self, id: int) -> dict[str, Any]:
        return self._request("GET", route("jobs", str(id)))

    def jobs(
        self,
        project: str | None = None,
        task_definition: str | None = None,
        *,
        state: str | None = None,
        after: int = 0,
    ) -> Iterator[dict[str, Any]]:
        """The matching jobs, in the order of their ids. Pages are fetched as they are needed."""
        query = {"project": project, "task_definition": task_definition, "state": state}
        page: dict[str, Any] = {"next": after}
        while page["next"] is not None:
            paging = {"after": page["next"], "limit": 500}
            page = self._request("GET", route("jobs"), query=query | paging)
            yield from page["jobs"]

    def output(self, id: int) -> str:
        """What the job's last attempt wrote, decoded as UTF-8. It warns if some was not kept."""
        return self.output_bytes(id).decode(errors="replace")

    def output_bytes(self, id: int) -> bytes:
        """Exactly what the job's last attempt wrote. It warns if some was not kept."""
        data, cut = self._output(id)
        if cut:
            warnings.warn(cut, stacklevel=2)
        return data

    def fetch(self, id: int, directory: str | os.PathLike[str] | None = None) -> list[Path]:
        """Writes a finished job's outputs and then its log, and returns their paths.

        The directory is `job-ID` by default. Files of the same names in it are replaced.
        """
        paths, cut = self._fetch(id, directory)
        if cut:
            warnings.warn(cut, stacklevel=2)
        return paths

    def results(self, project: str, task_definition: str | None = None) -> Iterator[dict[str, Any]]:
        """Each job's `id`, `task_definition`, `parameters`, `state`, `seconds` and `result`."""
        page: dict[str, Any] = {"next": 0}
        while page["next"] is not None:
            query = {"task_definition": task_definition, "after": page["next"], "limit": 500}
            page = self._request("GET", route("projects", project, "results"), query=query)
            yield from page["rows"]

    @overload
    def cancel(self, id: int, *, pending: bool = False) -> dict[str, Any]: ...
    @overload
    def cancel(
        self,
        id: Iterable[int] | None = None,
        *,
        project: str | None = None,
        task_definition: str | None = None,
        pending: bool = False,
    ) -> int: ...
    def cancel(
        self,
        id: int | Iterable[int] | None = None,
        *,
        project: str | None = None,
        task_definition: str | None = None,
        pending: bool = False,
    ) -> dict[str, Any] | int:
        """Cancels one job and returns it, or a list or a project's and returns their number.

        With `pending`, jobs that are running go on.
        """
        body = {"pending": True} if pending else {}
        return self._change("cancel", id, project, task_definition, body)

    @overload
    def retry(self, id: int) -> dict[str, Any]: ...
    @overload
    def retry(
        self,
        id: Iterable[int] | None = None,
        *,
        project: str | None = None,
        task_definition: str | None = None,
        cancelled: bool = False,
    ) -> int: ...
    def retry(
        self,
        id: int | Iterable[int] | None = None,
        *,
        project: str | None = None,
        task_definition: str | None = None,
        cancelled: bool = False,
    ) -> dict[str, Any] | int:
        """Runs failed or cancelled jobs again, and frees those that they block. See `cancel`.

        Of a project it takes the failed jobs, and with `cancelled` the cancelled ones too.
        """
        body = {"states": list(UNSUCCESSFUL)} if cancelled and project else {}
        return self._change("retry", id, project, task_definition, body)

    def wait(
        self,
        ids: Iterable[int],
        timeout: float | None = None,
        *,
        progress: Callable[[Progress], None] = lambda progress: None,
    ) -> dict[int, str]:
        """Returns the jobs' final states, even across a restart. Raises `TimeoutError`.

        `progress` is called about once a second, with the `counts` of the states, the estimated
        `seconds_left` and the `obstacles`.
        """
        return _waiting.wait(self._states, ids, timeout, progress)

    def projects(self) -> list[dict[str, Any]]:
        """The projects, with their task definitions and the counts of their jobs."""
        return list(self._request("GET", route("projects"))["projects"])

    def set_project(
        self, name: str, *, priority: int | None = None, paused: bool | None = None, **keys: Any
    ) -> dict[str, Any]:
        """Makes or changes a project. What is left out stays as it is."""
        body = {"priority": priority, "paused": paused, **keys}
        return self._request("PUT", route("projects", name), body)

    def define(self, project: str, task_definition: str, **keys: Any) -> dict[str, Any]:
        """Sets a task definition's `applications`, `profile`, `image`, `retries`, `timeout`.

        What is left out stays as it is, and None clears a key.
        """
        path = route("projects", project, "task_definitions", task_definition)
        return self._request("PUT", path, keys)

    def tenants(self, pool: str) -> list[dict[str, Any]]:
        return list(self._request("GET", route("pools", pool, "tenants"))["tenants"])

    def tenant(self, pool: str, name: str) -> dict[str, Any]:
        return self._request("GET", route("pools", pool, "tenants", name))

    def set_tenant(
        self, pool: str, name: str, vreplicas: int | None = None, **keys: Any
    ) -> dict[str, Any]:
        """Makes or changes a tenant. The keys are the same as a tenant's in the file.

        What is left out stays as it is, and None clears any key but `vreplicas`.
        """
        body = keys if vreplicas is None else {"vreplicas": vreplicas, **keys}
        return self._request("PUT", route("pools", pool, "tenants", name), body)

    def remove_tenant(self, pool: str, name: str) -> dict[str, Any]:
        return self._request("DELETE", route("pools", pool, "tenants", name))

    def create_token(self, name: str, role: str, *, all_teams: bool = False) -> str:
        """Makes a token for the client's `team`, and returns it. It cannot be read again."""
        body = {"name": name, "role": role, "all_teams": all_teams}
        return str(self._request("POST", route("tokens"), body)["token"])

    def tokens(self) -> list[dict[str, Any]]:
        return list(self._request("GET", route("tokens"))["tokens"])

    def revoke_token(self, name: str) -> dict[str, Any]:
        return self._request("DELETE", route("tokens", name))

    def _submit(self, jobs: Iterable[Mapping[str, Any]]) -> Submitted:
        if isinstance(jobs, Mapping):
            raise BadInput("give a list of jobs, even for one")
        ids, seen, inputs = Submitted(), set[int](), self._inputs()
        for batch in _jobs.batches(jobs):
            try:
                inputs.send(batch)
                body, keyed = {"jobs": batch}, all(job.get("key") for job in batch)
                reply = self._request("POST", route("jobs"), body, repeatable=keyed)
            except EbbtideError as error:
                if not ids:
                    raise
                raise type(error)(f"{len(ids)} jobs were submitted; of the rest, {error}") from None
            ids.existing |= {
                j["id"]: j["state"] for j in reply.get("existing", ()) if j["id"] not in seen
            }
            ids.extend(reply["ids"])
            seen.update(reply["ids"])
        return ids

    def _check(self, jobs: Iterable[Mapping[str, Any]]) -> None:
        """Raises what submitting the jobs would, if none of them waits for another of them."""
        batches, inputs = _jobs.batches(jobs), self._inputs()
        # One batch needs no check, since it is added whole or not at all.
        if len(first := list(itertools.islice(batches, 2))) < 2:
            return
        for batch in itertools.chain(first, batches):
            inputs.send(batch)
            self._request("POST", route("jobs"), {"jobs": batch, "dry_run": True}, repeatable=True)

    def _record_sweep(self, project: str, task_definition: str, file: str, ids: list[int]) -> int:
        """Returns how many earlier jobs are of rows that the file no longer has."""
        path = route("projects", project, "task_definitions", task_definition, "sweep")
        body = {"file": file, "ranges": _jobs.id_ranges(ids)}
        return int(self._request("PUT", path, body)["outdated"])

    def _inputs(self) -> "Inputs":
        from ebbtide.client import _files

        return _files.Inputs(_files.through_restarts(partial(self._send, repeatable=True)))

    def _change(
        self,
        action: str,
        ids: int | Iterable[int] | None,
        project: str | None,
        task_definition: str | None,
        body: Mapping[str, object],
    ) -> dict[str, Any] | int:
        if (ids is None) == (project is None) or (task_definition and not project):
            raise BadInput("give either ids, or a project and perhaps a task definition")
        send = partial(self._request, "POST", repeatable=action == "cancel")
        if project is not None:
            whose = {"task_definition": task_definition}
            return int(send(route("projects", project, action), {**whose, **body})["jobs"])
        if isinstance(ids, str) or not isinstance(ids, Iterable):
            return send(route("jobs", str(ids), action), body)
        every = [int(id) if isinstance(id, numbers.Integral) else id for id in ids]
        parts = (every[at : at + _IDS_AT_ONCE] for at in range(0, len(every), _IDS_AT_ONCE))
        return sum(send(route("jobs", action), {"ids": part, **body})["jobs"] for part in parts)

    def _fetch(
        self, id: int, directory: str | os.PathLike[str] | None
    ) -> tuple[list[Path], str | None]:
        from ebbtide.client import _files

        request = _files.through_restarts(self._send)
        log = Log(request, id)
        return _files.fetch(request, id, Path(directory or f"job-{id}"), log), log.cut

    def _output(self, id: int) -> tuple[bytes, str | None]:
        """The bytes, and a sentence about those that were not kept, if any."""
        while True:
            with contextlib.suppress(Restarted):
                return b"".join(log := Log(self._send, id)), log.cut

    def _states(self, ids: list[int]) -> dict[str, Any]:
        return self._request("POST", route("jobs", "states"), {"ids": ids}, repeatable=True)

    def _request(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        query: Mapping[str, object] | None = None,
        *,
        repeatable: bool = False,
    ) -> dict[str, Any]:
        return dict(self._send(method, path, body, query, repeatable=repeatable))

    def _send(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | bytes | None = None,
        query: Mapping[str, object] | None = None,
        *,
        repeatable: bool = False,
    ) -> Any:
        query = {**(query or {}), "team": self._team}

        def send() -> Any:
            endpoint, token = self._find()
            return _transport.request(
                endpoint, token, method, path, body=body, query=query, timeout=self._timeout
            )

        repeatable |= method in ("GET", "PUT")
        unthrottled = partial(_transport.when_allowed, send, self._timeout)
        return _transport.through_a_takeover(unthrottled, self._timeout, repeatable=repeatable)
