"""The keys that the rules which log in to a server at a URL have in common."""

from urllib.parse import urlsplit

from pydantic import Field

from ebbtide.model.credentials import Credential
from ebbtide.model.settings import SettingError
from ebbtide.model.signal import PolledRule
from ebbtide.signals._common.tls import ClientTls


class ServerSource(PolledRule):
    """A subclass declares `url` again, with its own check and description."""

    safe_keys = "username password tls"

    url: Credential = Field(repr=False)
    """The source is at this URL. Each rule says which schemes it takes."""
    username: Credential | None = None
    """The rule logs in with this username, in place of the one in the URL."""
    password: Credential | None = Field(None, repr=False)
    """The rule logs in with this password, in place of the one in the URL. It needs no
    percent-encoding."""
    tls: ClientTls | None = None
    """These certificates are used for a URL whose scheme has TLS. By default, the system's
    authorities are trusted."""

    def _check_tls(self, secure_scheme: str) -> None:
        """Refuses `tls` with a plain scheme. A validator calls this once the URL is known."""
        if self.tls and urlsplit(self.url).scheme != secure_scheme:
            raise SettingError(f"would not be used; start 'url' with {secure_scheme}://", "tls")
