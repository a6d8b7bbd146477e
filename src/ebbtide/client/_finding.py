"""Finding a controller's address and token, from what a user gave and from its state directory."""

import os
from typing import NamedTuple

from ebbtide.client import _state, _transport
from ebbtide.client._transport import Endpoint
from ebbtide.model.errors import EbbtideError


class Finder(NamedTuple):
    """What the arguments and the environment say about the controller."""

    url: str | None
    token: str | None
    state: str | os.PathLike[str] | None
    ca_file: str | None

    def find(self, token: str | None = None, *, for_browser: bool = False) -> tuple[Endpoint, str]:
        """Call this for each request, since a restart may move the controller."""
        token, ca_file = token or self.token, self.ca_file
        if self.url and token and (ca_file or not self.url.startswith("https:")):
            return Endpoint(self.url, ca_file), token.strip()
        state = _state.find(self.state)
        # A `.ebbtide` without a state was copied, and has the address of the original's controller.
        is_copy = _state.is_pointer(state)
        local = None if is_copy else _transport.read_endpoint(state / _transport.ENDPOINT_FILE)
        url = self.url or (local.url if local else None)
        if url is None:
            raise EbbtideError(
                f"no controller has run with the state directory {state}; "
                "start one with 'ebbtide up', or set EBBTIDE_URL"
            )
        # The token on disk is for that controller alone.
        own_urls = (local.url, local.secured.url, local.url.partition("://")[2]) if local else ()
        if local and url.rstrip("/") in own_urls:
            # A job runs in the project's folder, but must not use the administrator's token.
            if self.state or "EBBTIDE_JOB" not in os.environ:
                token = token or _transport.read_text(state / _transport.TOKEN_FILE)
            ca_file = ca_file or local.ca_file
            if local.secured != local and not for_browser:
                url, ca_file = local.secured
        if not token:
            raise EbbtideError("there is no token for this controller; set EBBTIDE_TOKEN")
        return Endpoint(url, ca_file), token.strip()
