"""Declaring routes. The server and the OpenAPI document are both built from these tables."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ebbtide.api.callers import Caller, Owner, Permission, WorkerCaller
from ebbtide.model.described import Described
from ebbtide.model.errors import BadInput
from ebbtide.model.settings import keys_at
from ebbtide.model.team import Scope
from ebbtide.model.worker import WorkerId
from ebbtide.support.text import quoted, suggest

if TYPE_CHECKING:
    from aiohttp import web

MAX_BODY = 2**20
_MOST_MISTAKES = 1000


class Input(Described):
    """The JSON body of a POST or PUT, or else the query."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class PartialUpdate(Input):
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


class Reply(Described):
    """The base of every JSON reply. Its fields are keys of the API."""


_InputT = TypeVar("_InputT", bound=BaseModel)
_OwnerT = TypeVar("_OwnerT")
_PartT = TypeVar("_PartT")


@dataclass(frozen=True, slots=True)
class Call(Generic[_InputT]):
    """A request whose caller has the route's permission, and whose input is valid."""

    caller: Caller
    path: Mapping[str, str]
    input: _InputT
    is_connected: Callable[[], bool] = lambda: True
    notes: list[str] = field(default_factory=list)
    """What the log should say of a change, where its path does not say it."""

    @property
    def scope(self) -> Scope:
        return self.caller.scope

    @property
    def worker(self) -> WorkerId:
        if not isinstance(self.caller, WorkerCaller):
            raise TypeError("only a route that needs Permission.WORK is called by a worker")
        return self.caller.id


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    needs: Permission
    touches: Owner | None
    handler: Callable[..., Awaitable[Any]]
    """The handler's first argument is the owner of the table that the route is in."""


@dataclass(frozen=True, slots=True)
class JsonRoute(Route):
    """A route that takes and returns models, and is in the OpenAPI document."""

    name: str
    summary: str
    input: type[BaseModel]
    reply: type[BaseModel]
    max_body: int
    needs_store: bool

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")


_Handler = Callable[[_OwnerT, Call[Any]], Awaitable[BaseModel]]
_RawHandler = Callable[[_OwnerT, "web.Request", Caller], Awaitable["web.StreamResponse"]]


class Routes(Generic[_OwnerT]):
    """A table of routes. Each handler first takes the table's owner, so it may be a method."""

    def __init__(self) -> None:
        self._routes: list[Route] = []

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes)

    def add(
        self,
        method: str,
        path: str,
        *,
        needs: Permission,
        touches: Owner | None = None,
        max_body: int = MAX_BODY,
        needs_store: bool = False,
    ) -> Callable[[_Handler[_OwnerT]], _Handler[_OwnerT]]:
        """The handler's annotations give its models, and its docstring its summary.

        A route that `needs_store` is refused on a dry run. The store is then empty and is not
        kept, so the route would lose submitted work, or cancel what a live worker is running.
        """

        def declare(handler: _Handler[_OwnerT]) -> _Handler[_OwnerT]:
            hints = inspect.get_annotations(handler, eval_str=True)
            [input], reply = get_args(hints["call"]), hints["return"]
            described = handler.__name__, handler.__doc__ or "", input, reply
            route = JsonRoute(
                method, path, needs, touches, handler, *described, max_body, needs_store
            )
            self._routes.append(route)
            return handler

        return declare

    def add_raw(
        self, method: str, path: str, *, needs: Permission, touches: Owner | None = None
    ) -> Callable[[_RawHandler[_OwnerT]], _RawHandler[_OwnerT]]:
        """For a handler that reads the request and writes the response itself."""

        def declare(handler: _RawHandler[_OwnerT]) -> _RawHandler[_OwnerT]:
            self._routes.append(Route(method, path, needs, touches, handler))
            return handler

        return declare

    def include(self, table: "Routes[_PartT]", part: Callable[[_OwnerT], _PartT]) -> Self:
        """Adds the routes of another table, whose owner is a part of this table's."""

        def through_part(handler: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
            return lambda owner, *arguments: handler(part(owner), *arguments)

        self._routes += [replace(route, handler=through_part(route.handler)) for route in table]
        return self


@contextlib.contextmanager
def checking(model: type[BaseModel], *within: str | int) -> Iterator[None]:
    """Turns a failed validation into a `BadInput` that names the first mistake.

    `within` leads to the model, if that is only a part of the body.
    """
    try:
        yield
    except ValidationError as error:
        if (count := error.error_count()) > _MOST_MISTAKES:  # Listing them all is slow.
            raise BadInput(f"the body has {count} mistakes; send a part to see the first") from None
        first = error.errors(include_input=False)[0]
        key = ".".join(map(str, (*within, *first["loc"])))
        if first["type"] == "extra_forbidden":
            advice = suggest(str(first["loc"][-1]), keys_at(model, first["loc"][:-1]))
            raise BadInput(f"unknown key {quoted(key)}; {advice}") from None
        below = getattr(first.get("ctx", {}).get("error"), "path", ())
        key = ".".join(map(str, (*within, *first["loc"], *below)))
        cause = first["msg"].removeprefix("Value error, ")
        raise BadInput(f"{key or 'the body'}: {cause[:1].lower()}{cause[1:]}") from None
