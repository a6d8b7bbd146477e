"""The routes by which a browser signs in to the page."""

from typing import Annotated

from pydantic import Field

from ebbtide.api.callers import Permission
from ebbtide.api.routes import Call, Input, Reply, Routes
from ebbtide.server.page.sign_in import CODE_LIFE, SignIn

routes = Routes[SignIn]()


class Code(Reply):
    code: str
    lasts: float
    """In seconds."""


@routes.add("POST", "/v1/page/code", needs=Permission.ADMINISTER)
async def make_page_code(sign_in: SignIn, call: Call[Input]) -> Code:
    """Internal: the code for a link that signs in once."""
    return Code(code=await sign_in.new_code(), lasts=CODE_LIFE)


class Session(Input):
    session: Annotated[str, Field(max_length=100)]


@routes.add("POST", "/v1/page/session", needs=Permission.SIGN_IN)
async def start_page_session(sign_in: SignIn, call: Call[Input]) -> Session:
    """Internal: a session for the page. A link's code may take the token's place."""
    return Session(session=await sign_in.new_session())


@routes.add("POST", "/v1/page/sign_out", needs=Permission.OPERATE)
async def end_page_session(sign_in: SignIn, call: Call[Session]) -> Reply:
    """Internal: ends a session."""
    await sign_in.end(call.input.session)
    return Reply()
