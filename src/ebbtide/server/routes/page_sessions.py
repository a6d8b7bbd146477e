"""The routes by which a browser signs in to the page."""

from typing import Annotated, Any

from pydantic import Field

from ebbtide.control.status import Reply
from ebbtide.server.page import sign_in
from ebbtide.server.page.sign_in import SignIn
from ebbtide.server.routes.table import Call, Input, route


class Code(Reply):
    code: str
    lasts: float
    """In seconds."""


@route("POST", "/v1/page/code")
async def make_page_code(call: Call[Input]) -> Code:
    """Internal: the code for a link that signs in once."""
    return Code(code=await _sign_in(call).new_code(), lasts=sign_in.CODE_LIFE)


class Session(Input):
    session: Annotated[str, Field(max_length=100)]


@route("POST", sign_in.SESSION_PATH)
async def start_page_session(call: Call[Input]) -> Session:
    """Internal: a session for the page. A link's code may take the token's place."""
    return Session(session=await _sign_in(call).new_session())


@route("POST", "/v1/page/sign_out")
async def end_page_session(call: Call[Session]) -> Reply:
    """Internal: ends a session."""
    await _sign_in(call).end(call.input.session)
    return Reply()


def _sign_in(call: Call[Any]) -> SignIn:
    return call.controller.context.shared.find(SignIn)
