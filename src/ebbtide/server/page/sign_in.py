"""Who may use the page.

A link carries a code, which is exchanged once for a session. Both are random, so neither says
anything about the administrator's token. A session travels in a header and never in a cookie, so
another site has nothing to ride on, whatever its name resolves to.
"""

import contextlib
import hmac
import secrets
from typing import Annotated

from pydantic import Field

from ebbtide.api.callers import Anonymous, Caller, PageSession, Permission, SignInLink
from ebbtide.api.routes import Call, Input, Reply, Routes
from ebbtide.control.context import Context
from ebbtide.model.errors import EbbtideError
from ebbtide.support.text import duration

CODE_LIFE = 300.0
SESSION_LIFE = 12 * 3600.0
_MOST_GRANTS = 1000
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


class SignIn:
    """Owns the codes and sessions. They are stored, to outlast a restart or a takeover."""

    routes = Routes["SignIn"]()

    def __init__(self, context: Context, token: str) -> None:
        self._context = context
        self._key = token.encode()
        self._records = context.store.records("page")
        self._grants: dict[str, float] | None = None
        """When each code or session expires, by its digest."""

    async def invitation(self, url: str, *, is_private: bool) -> str:
        """Only a terminal is private. A log gets no code, since whoever read it could sign in."""
        await self._load()
        if not is_private:
            return f"the page is at {url}/; 'ebbtide page' prints a link that signs in"
        once = f"this link signs in once, within {duration(CODE_LIFE)}"
        return f"the page is at {link(url, await self._grant(CODE, CODE_LIFE))} ({once})"

    @routes.add("POST", "/v1/page/code", needs=Permission.ADMINISTER)
    async def make_page_code(self, call: Call[Input]) -> Code:
        """Internal: the code for a link that signs in once."""
        return Code(code=await self._grant(CODE, CODE_LIFE), lasts=CODE_LIFE)

    @routes.add("POST", "/v1/page/session", needs=Permission.SIGN_IN)
    async def start_page_session(self, call: Call[Input]) -> Session:
        """Internal: a session for the page. A link's code may take the token's place."""
        return Session(session=await self._grant(_SESSION, SESSION_LIFE))

    @routes.add("POST", "/v1/page/sign_out", needs=Permission.OPERATE)
    async def end_page_session(self, call: Call[Session]) -> Reply:
        """Internal: ends a session."""
        await self.end(call.input.session)
        return Reply()

    async def end(self, secret: str) -> None:
        if (await self._load()).pop(self._digest(secret), None):
            await self._save()

    async def identify(self, secret: str) -> Caller | None:
        """None if the secret has the form of neither a code nor a session."""
        if not secret.startswith((CODE, _SESSION)):
            return None
        is_live = (await self._load()).get(self._digest(secret), 0) > self._context.clock.wall()
        if secret.startswith(_SESSION):
            return PageSession() if is_live else Anonymous("the session has ended")
        spent = f"the link has been used, or is older than {duration(CODE_LIFE)}"
        return SignInLink() if is_live else Anonymous(spent)

    async def _grant(self, prefix: str, life: float) -> str:
        secret, now = prefix + secrets.token_urlsafe(18), self._context.clock.wall()
        grants = await self._load()
        grants[self._digest(secret)] = now + life
        over = [digest for digest, end in grants.items() if end <= now]
        for digest in over or list(grants)[:-_MOST_GRANTS]:
            del grants[digest]
        await self._save()
        return secret

    def _digest(self, secret: str) -> str:
        """The digest is keyed, so that a new administrator's token ends every session."""
        return hmac.new(self._key, secret.encode(errors="replace"), "sha256").hexdigest()

    async def _load(self) -> dict[str, float]:
        if self._grants is None:
            stored = (await self._records.load()).get("grants", {})
            if self._grants is None:  # Another request may have been quicker.
                self._grants = stored
        return self._grants

    async def _save(self) -> None:
        # A store that fails must not lock anyone out of the page that says so.
        if not self._context.store.database.failure:
            with contextlib.suppress(EbbtideError):
                await self._records.save({"grants": dict(await self._load())})
