"""Who makes a request, and what each sort of caller may do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import ClassVar

from ebbtide.model.team import EVERYTHING, NO_TEAM, Scope
from ebbtide.model.worker import WorkerId


class Permission(Enum):
    """What a route needs of its caller. Every route names exactly one."""

    PUBLIC = auto()
    """Anyone may call the route, and no token is looked at."""
    READ = auto()
    OPERATE = auto()
    """Pause and resume a pool."""
    CANCEL = auto()
    """Cancel and retry jobs. Like `OPERATE`, this cannot bring in a command to run."""
    INSPECT = auto()
    """See an engine's dashboard. It does not hide secrets, so this goes with `SUBMIT`."""
    SUBMIT = auto()
    """Have workers run the caller's code."""
    MANAGE = auto()
    """Any other change to a team's own things, such as draining a worker."""
    ADMINISTER = auto()
    """A change that only the administrator may make."""
    INVITE = auto()
    """Make a link that signs in to the page as the caller."""
    SIGN_IN = auto()
    WORK = auto()
    """Act as the worker to which the token belongs."""
    PROXY = auto()
    PUSH_EVENT = auto()


class Owner(Enum):
    """Whose things a route touches. A route that does not say is closed to teams."""

    POOL = auto()
    """The pool in the path, which the server checks against the caller's scope."""
    POOLS = auto()
    """Many pools, of which the handler shows those in `Call.scope`."""
    TEAM = auto()
    """A whole team's events, projects or jobs, which the handler looks up in `Call.scope`."""
    CALLER = auto()
    """Only the caller's own holds, work or session."""
    CONTROLLER = auto()
    """The controller's own. No team may call the route, unless it is public."""


class Role(StrEnum):
    """What a team's member may do. Each role includes those before it."""

    VIEWER = "viewer"
    SUBMITTER = "submitter"
    OPERATOR = "operator"

    def may(self, permission: Permission) -> bool:
        return permission in _OF_ROLE[self]


_VIEWING = {Permission.READ, Permission.INVITE, Permission.SIGN_IN}
_SUBMITTING = _VIEWING | {
    Permission.SUBMIT,
    Permission.INSPECT,
    Permission.CANCEL,
    Permission.PUSH_EVENT,
}
_OF_ROLE = {
    Role.VIEWER: _VIEWING,
    Role.SUBMITTER: _SUBMITTING,
    Role.OPERATOR: _SUBMITTING | {Permission.OPERATE, Permission.MANAGE},
}


class Caller:
    """The base of every sort of caller, which has only the permissions that it lists."""

    permissions: ClassVar[frozenset[Permission]] = frozenset()
    refusal: ClassVar[str] = "this token is not good for this route"
    scope: Scope = NO_TEAM

    def may(self, permission: Permission) -> bool:
        return permission is Permission.PUBLIC or permission in self.permissions


@dataclass(frozen=True, slots=True)
class Anonymous(Caller):
    problem: str = "send the header 'Authorization: Bearer TOKEN'"
    """Why the caller is not known."""


@dataclass(frozen=True, slots=True)
class Administrator(Caller):
    permissions = frozenset(Permission) - {Permission.WORK}
    refusal = "this route needs a worker's own token"

    scope: Scope = EVERYTHING


@dataclass(frozen=True, slots=True)
class PageSession(Caller):
    permissions = frozenset(
        {Permission.READ, Permission.INSPECT, Permission.OPERATE, Permission.CANCEL}
    )
    refusal = "a session is good only for what the page does"

    scope: Scope = EVERYTHING


class SignInLink(Caller):
    permissions = frozenset({Permission.SIGN_IN})
    refusal = "a link's code is good only for signing in"


@dataclass(frozen=True, slots=True)
class Login:
    """What a page's session keeps, in order to authenticate its member again on each request."""

    key: str
    """Identifies the token, or the cluster's user. It is no secret."""
    cluster_token: str | None = field(default=None, repr=False)
    team: str | None = None
    """The team for which a cluster's user last acted."""


@dataclass(frozen=True, slots=True)
class Member(Caller):
    """The holder of a team's token, or a user of the cluster."""

    name: str
    login: Login
    role: Role | None = None
    scope: Scope = NO_TEAM
    through: Caller | None = None
    """The page's session or link, which narrows the role to its own permissions."""

    def may(self, permission: Permission) -> bool:
        is_in_role = self.role is not None and self.role.may(permission)
        is_allowed = is_in_role and (self.through is None or self.through.may(permission))
        return permission is Permission.PUBLIC or is_allowed


@dataclass(frozen=True, slots=True)
class WorkerCaller(Caller):
    permissions = frozenset({Permission.WORK})
    refusal = "a worker's token is good only for its own holds, jobs and assignment"

    id: WorkerId


class Proxy(Caller):
    """A proxy faces the world, so it can be given a token that is good for nothing else."""

    permissions = frozenset({Permission.PROXY})


class LiveTokens:
    """Owns the keys of the teams' tokens that are valid, for a kind that lets their holders in.

    A kind finds it in `Shared`. It must end whatever it has granted to a key that is gone.
    """

    def __init__(self) -> None:
        self.keys: frozenset[str] = frozenset()
        self.listeners: set[Callable[[], None]] = set()

    def replace(self, keys: Iterable[str]) -> None:
        self.keys = frozenset(keys)
        for listener in self.listeners:
            listener()

    async def close(self) -> None:
        self.listeners.clear()
