"""What the controller and a proxy tell each other."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ebbtide.kinds.service.settings import ProxySettings

UNLIMITED = 10**9
_Amount = Annotated[int, Field(ge=0, le=UNLIMITED)]
_Figure = Annotated[float, Field(ge=0, le=UNLIMITED)]


class Message(BaseModel):
    """Unknown fields are ignored, since the two may be of different releases for a while."""

    model_config = ConfigDict(frozen=True)


class Grant(Message):
    host: str
    port: int
    slots: _Amount
    """How many requests this proxy may have there at once."""


class Assignment(Message):
    version: int
    settings: ProxySettings
    workers: dict[str, Grant]
    """Those that are ready."""
    expect_workers: bool = True


class Report(Message):
    version: int = 0
    """Of the assignment in force."""
    slots: dict[str, _Amount] = {}
    in_flight: dict[str, _Amount] = {}
    qps: _Figure = 0
    concurrency: _Figure = 0
    active: _Amount = 0
    waiting: _Amount = 0
    longest_wait: _Figure = 0
    url: str | None = None
    problem: str | None = None
