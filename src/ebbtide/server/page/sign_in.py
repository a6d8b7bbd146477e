"""Who may use the page.

A link carries a code, which is exchanged once for a session. Both are random, so neither says
anything about the administrator's token. A session travels in a header and never in a cookie, so
another site cannot use it, even through DNS rebinding.
"""

import contextlib
import hmac
import secrets
from typing import Annotated, NamedTuple

from pydantic import Field

from ebbtide.api.callers import (
    Anonymous,
    Caller,
    Login,
    Member,
    Owner,
    PageSession,
    Permission,
    SignInLink,
)
from ebbtide.api.routes import Call, Input, Reply, Routes
from ebbtide.control.context import Context
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.support.text import duration

CODE_LIFE = 300.0
SESSION_LIFE = 12 * 3600.0
_MOST_GRANTS, _MOST_OF_A_MEMBER = 1000, 100
"""Each token has a limit of its own, so that nobody can push out another's sessions."""
_ADMINISTRATORS = "grants"
CODE, _SESSION = "ebbtide_c_", "ebbtide_s_"


def link(url: str, code: str) -> str:
    """Browsers send no fragment, so the code reaches no proxy's log."""
    return f"{url.rstrip('/')}/#code={code}"


class Code(Reply):
    code: str
    lasts: float
    """In seconds."""


class Session(Input):
    session: Annotated[str, Field(max_length=100)]


class Visit(NamedTuple):
    caller: Caller
    login: Login | None = None
    """The member who signed in. None for the administrator."""


class _Grant(NamedTuple):
    expires_at: float
    login: Login | None


class SignIn:
    """Owns the codes and sessions. They are stored, to outlast a restart or a takeover.

    Those of a cluster's user are not stored, since they must keep the user's token.
    """

    routes = Routes["SignIn"]()

    def __init__(self, context: Context, token: str) -> None:
        self._context = context
        self._key = token.encode()
        self._records = context.store.records("page")
        self._grants: dict[str, _Grant] | None = None
        """The codes and sessions, by their digests."""

    async def invitation(self, url: str, *, is_private: bool) -> str:
        """Only a terminal is private. A log gets no code, since whoever read it could sign in."""
        await self._load()
        if not is_private:
            return f"the page is at {url}/; 'ebbtide page' prints a link that signs in"
        once = f"this link signs in once, within {duration(CODE_LIFE)}"
        return f"the page is at {link(url, await self._grant(CODE, CODE_LIFE))} ({once})"

    @routes.add("POST", "/v1/page/code", needs=Permission.INVITE, touches=Owner.CALLER)
    async def make_page_code(self, call: Call[Input]) -> Code:
        """Internal: the code for a link that signs in once."""
        return Code(code=await self._grant(CODE, CODE_LIFE, _login(call)), lasts=CODE_LIFE)

    @routes.add("POST", "/v1/page/session", needs=Permission.SIGN_IN, touches=Owner.CALLER)
    async def start_page_session(self, call: Call[Input]) -> Session:
        """Internal: a session for the page. A link's code may take the token's place."""
        return Session(session=await self._grant(_SESSION, SESSION_LIFE, _login(call)))

    @routes.add("POST", "/v1/page/sign_out", needs=Permission.READ, touches=Owner.CALLER)
    async def end_page_session(self, call: Call[Session]) -> Reply:
        """Internal: ends a session."""
        await self.end(call.input.session)
        return Reply()

    async def end(self, secret: str) -> bool:
        """Returns whether there was such a code or session."""
        if grant := (await self._load()).pop(self._digest(secret), None):
            await self._save(grant.login)
        return grant is not None

    async def identify(self, secret: str) -> Visit | None:
        """None if the secret has the form of neither a code nor a session."""
        if not secret.startswith((CODE, _SESSION)):
            return None
        grant = (await self._load()).get(self._digest(secret))
        is_session = secret.startswith(_SESSION)
        if grant and grant.expires_at > self._context.clock.wall():
            return Visit(PageSession() if is_session else SignInLink(), grant.login)
        spent = f"the link has been used, or is older than {duration(CODE_LIFE)}"
        return Visit(Anonymous("the session has ended" if is_session else spent))

    async def _grant(self, prefix: str, life: float, login: Login | None = None) -> str:
        secret, now = prefix + secrets.token_urlsafe(18), self._context.clock.wall()
        grants = await self._load()
        grants[self._digest(secret)] = _Grant(now + life, login)
        over = [digest for digest, grant in grants.items() if grant.expires_at <= now]
        ended = {grants.pop(digest).login for digest in over}
        for digest in list(self._own(login))[: -(_MOST_OF_A_MEMBER if login else _MOST_GRANTS)]:
            del grants[digest]
        for each in {login, *ended}:
            await self._save(each)
        return secret

    def _own(self, login: Login | None) -> dict[str, float]:
        """When each of one holder's grants expires."""
        grants, key = (self._grants or {}).items(), login and login.key
        return {
            d: grant.expires_at for d, grant in grants if (grant.login and grant.login.key) == key
        }

    def _digest(self, secret: str) -> str:
        """The digest is keyed, so that a new administrator's token ends every session."""
        return hmac.new(self._key, secret.encode(errors="replace"), "sha256").hexdigest()

    async def _load(self) -> dict[str, _Grant]:
        if self._grants is None:
            stored = await self._records.load()
            if self._grants is None:  # Another request may have been quicker.
                self._grants = {
                    digest: _Grant(end, None if key == _ADMINISTRATORS else Login(key))
                    for key, grants in stored.items()
                    for digest, end in grants.items()
                }
        return self._grants

    async def _save(self, login: Login | None) -> None:
        """Stores one holder's grants, in a record of their own."""
        # A store that fails must not lock anyone out of the page that says so.
        if not (self._context.store.database.failure or (login and login.cluster_token)):
            key, grants = login.key if login else _ADMINISTRATORS, self._own(login)
            with contextlib.suppress(EbbtideError):
                await (self._records.save({key: grants}) if grants else self._records.delete([key]))


def _login(call: Call[Input]) -> Login | None:
    if isinstance(call.caller, Member):
        return call.caller.login
    if call.scope.team:  # The link would have all of the administrator's rights.
        raise BadInput("a link signs in as its maker; use one of the team's tokens, without --team")
    return None
