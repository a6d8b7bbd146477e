"""Building profiles with the names of `pyspark.resource`. The result is the file's own type."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from ebbtide.model.devices import ResourceInformation
from ebbtide.model.profile import (
    SPARK_NAMES,
    ExecutorResourceRequest,
    InvalidProfile,
    TaskResourceRequest,
)
from ebbtide.model.profile import Profile as ResourceProfile
from ebbtide.model.profile import ProfileManager as ResourceProfileManager
from ebbtide.model.settings import SettingError
from ebbtide.model.units import parse_decimal, parse_mebibytes

__all__ = [
    "ExecutorResourceRequest",
    "ExecutorResourceRequests",
    "InvalidProfile",
    "ResourceInformation",
    "ResourceProfile",
    "ResourceProfileBuilder",
    "ResourceProfileManager",
    "TaskResourceRequest",
    "TaskResourceRequests",
]

_T = TypeVar("_T")


class ExecutorResourceRequests:
    """What one worker has. Each call returns the same object."""

    def __init__(self) -> None:
        self._requests: dict[str, ExecutorResourceRequest] = {}

    @property
    def requests(self) -> dict[str, ExecutorResourceRequest]:
        """The requests by name. Memory is in MiB."""
        return dict(self._requests)

    def cores(self, amount: float) -> Self:
        return self.resource("cores", amount)

    def memory(self, amount: str) -> Self:
        return self._memory("memory", amount)

    def memoryOverhead(self, amount: str) -> Self:
        return self._memory("memoryOverhead", amount)

    def pysparkMemory(self, amount: str) -> Self:
        return self._memory("pyspark.memory", amount)

    def offheapMemory(self, amount: str) -> Self:
        return self._memory("offHeap", amount)

    def resource(
        self, resourceName: str, amount: float, discoveryScript: str = "", vendor: str = ""
    ) -> Self:
        _parsed(parse_decimal, resourceName, amount)
        request = ExecutorResourceRequest(resourceName, amount, discoveryScript, vendor)
        self._requests[resourceName] = request
        return self

    def _memory(self, name: str, amount: str) -> Self:
        return self.resource(name, _parsed(parse_mebibytes, name, amount))


class TaskResourceRequests:
    """What one task needs. Each call returns the same object."""

    def __init__(self) -> None:
        self._requests: dict[str, TaskResourceRequest] = {}

    @property
    def requests(self) -> dict[str, TaskResourceRequest]:
        return dict(self._requests)

    def cpus(self, amount: float) -> Self:
        return self.resource("cpus", amount)

    def resource(self, resourceName: str, amount: float) -> Self:
        """A whole number of devices, or at most half of one."""
        exact = _parsed(parse_decimal, resourceName, amount)
        self._requests[resourceName] = TaskResourceRequest(resourceName, float(exact))
        return self


class ResourceProfileBuilder:
    """Collects executor and task requests, and builds a profile from them."""

    def __init__(self) -> None:
        self._executor: dict[str, ExecutorResourceRequest] = {}
        self._task: dict[str, TaskResourceRequest] = {}

    @property
    def executorResources(self) -> dict[str, ExecutorResourceRequest]:
        return dict(self._executor)

    @property
    def taskResources(self) -> dict[str, TaskResourceRequest]:
        return dict(self._task)

    def require(self, resourceRequest: ExecutorResourceRequests | TaskResourceRequests) -> Self:
        if isinstance(resourceRequest, ExecutorResourceRequests):
            self._executor |= resourceRequest.requests
        elif isinstance(resourceRequest, TaskResourceRequests):
            self._task |= resourceRequest.requests
        else:
            raise TypeError("require() takes ExecutorResourceRequests or TaskResourceRequests")
        return self

    def clearExecutorResourceRequests(self) -> None:
        self._executor.clear()

    def clearTaskResourceRequests(self) -> None:
        self._task.clear()

    @property
    def build(self) -> ResourceProfile:
        """A property, as in Spark. Later changes to the builder leave the profile as it is."""
        devices = dict(self._executor)
        executor: dict[str, Any] = {
            key: devices.pop(name).amount for key, name in SPARK_NAMES.items() if name in devices
        }
        executor["resources"] = {
            name: {"amount": amount, "discovery_script": script or None, "vendor": vendor or None}
            for name, amount, script, vendor in devices.values()
        }
        needs = dict(self._task.values())
        task = {"cpus": needs.pop("cpus", None), "resources": needs}
        try:
            return ResourceProfile.model_validate({"executor": executor, "task": task})
        except ValidationError as error:
            raise InvalidProfile("; ".join(map(_sentence, error.errors()))) from None


def _parsed(parse: Callable[[object], _T], name: str, amount: object) -> _T:
    try:
        return parse(amount)
    except ValueError as error:
        raise InvalidProfile(f"{name} {error}") from None


def _sentence(error: Any) -> str:
    cause = error.get("ctx", {}).get("error")
    path = (*error["loc"], *(cause.path if isinstance(cause, SettingError) else ()))
    return f"{'.'.join(map(str, path))} {cause or error['msg'].lower()}"
