"""Who makes a request, and what each sort of caller may do."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from ebbtide.model.worker import WorkerId


class Permission(Enum):
    """What a route needs of its caller. Every route names exactly one."""

    PUBLIC = auto()
    """Anyone may call the route, and no token is looked at."""
    READ = auto()
    OPERATE = auto()
    """Pause, resume, cancel and retry. These actions cannot bring in a command to run."""
    ADMINISTER = auto()
    """Any other change, such as submitting a job."""
    SIGN_IN = auto()
    WORK = auto()
    """Act as the worker to which the token belongs."""
    PROXY = auto()
    PUSH_EVENT = auto()


class Caller:
    """The base of every sort of caller, which has only the permissions that it lists."""

    permissions: ClassVar[frozenset[Permission]] = frozenset()
    refusal: ClassVar[str] = "this token is not good for this route"

    def may(self, permission: Permission) -> bool:
        return permission is Permission.PUBLIC or permission in self.permissions


@dataclass(frozen=True, slots=True)
class Anonymous(Caller):
    problem: str = "send the header 'Authorization: Bearer TOKEN'"
    """Why the caller is not known."""


class Administrator(Caller):
    permissions = frozenset(Permission) - {Permission.WORK}
    refusal = "this route needs a worker's own token"


class PageSession(Caller):
    permissions = frozenset({Permission.READ, Permission.OPERATE})
    refusal = "a session is good only for what the page does"


class SignInLink(Caller):
    permissions = frozenset({Permission.SIGN_IN})
    refusal = "a link's code is good only for signing in"


@dataclass(frozen=True, slots=True)
class WorkerCaller(Caller):
    permissions = frozenset({Permission.WORK})
    refusal = "a worker's token is good only for its own holds, jobs and assignment"

    id: WorkerId


class Proxy(Caller):
    """A proxy faces the world, so it can be given a token that is good for nothing else."""

    permissions = frozenset({Permission.PROXY})
