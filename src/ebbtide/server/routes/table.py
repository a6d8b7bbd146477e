"""The table of routes. The server and the OpenAPI document are both built from it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, model_validator

from ebbtide.control.controller import Controller
from ebbtide.control.pool import Pool
from ebbtide.model.described import Described
from ebbtide.model.errors import NotReady
from ebbtide.model.worker import WorkerId

MAX_BODY = 2**20


class Input(Described):
    """The JSON body of a POST or PUT, or else the query."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Change(Input):
    """Changes only the keys that it has. Null puts one back to its default."""

    read_only: ClassVar[frozenset[str]] = frozenset()
    """Keys that only a reply has. They are ignored, so that a reply can be sent back."""

    @model_validator(mode="before")
    @classmethod
    def _without_read_only(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if key not in cls.read_only}

    def given(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set}


_InputT = TypeVar("_InputT", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Call(Generic[_InputT]):
    controller: Controller
    path: Mapping[str, str]
    input: _InputT
    caller: WorkerId | None
    """None for the administrator."""
    is_connected: Callable[[], bool]

    @property
    def pool(self) -> Pool:
        return self.controller.pool(self.path["pool"])

    @property
    def worker(self) -> WorkerId:
        """The caller of a route that is `for_workers`."""
        assert self.caller
        return self.caller

    def refuse_in_a_dry_run(self) -> None:
        """Its store is empty and is not kept, so it would lose work, or call off a worker's."""
        if self.controller.context.dry_run:
            raise NotReady("this controller is on a dry run, and stores nothing")


_Handler = Callable[[Call[Any]], Awaitable[BaseModel]]


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    for_workers: bool
    max_body: int
    handler: _Handler
    input: type[BaseModel]
    reply: type[BaseModel]

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")


ROUTES: list[Route] = []


def route(
    method: str, path: str, *, for_workers: bool = False, max_body: int = MAX_BODY
) -> Callable[[_Handler], _Handler]:
    def add(handler: _Handler) -> _Handler:
        hints = get_type_hints(handler)
        [input] = get_args(hints["call"])
        ROUTES.append(Route(method, path, for_workers, max_body, handler, input, hints["return"]))
        return handler

    return add
