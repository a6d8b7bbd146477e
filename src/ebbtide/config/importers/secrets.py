"""Which values of another tool's file must not be copied into the new one."""

import re

from ebbtide.support.secrets import secrets_in

_SECRET_NAME = re.compile(r"(?i)connection.?string|(?:^|[_-])(?:dsn|pass|pwd|sas|pat)$")
_PASSWORD_NAME = re.compile(r"(?i)pass|pwd")
_SETTING = re.compile(r"(?i)[0-9.]{1,7}|true|false")
# This finds a secret in a connection string, a URL, a header or a command line.
# What follows a $ is only a reference.
_SECRET_INSIDE = re.compile(
    r"""(?ix) (?: passw(?:or)?d | pwd | secret | token | (?:api|access|account).?key | \bsig )
              ["']? (?: = | :\ ? ) ["']? [^\s$"']
          | -- (?: [a-z]{1,20}- ){0,3} (?: password | secret | token | api-key ) \ ["']? [^\s$"'-]
          | \b (?: Bearer | Basic ) \ [\w+/=.-]{8}
          | :// [^\s/@$]{1,1024} @
          | PRIVATE\ KEY-----"""
)


def holds_secret(name: str, text: str) -> bool:
    """Guesses whether a value is secret. Doubtful ones are, but `maxTokens: 100` is not."""
    if not text or re.fullmatch(r"\$\(\w+\)", text):
        return False
    if _SETTING.fullmatch(text) and not _PASSWORD_NAME.search(name):
        return False
    return bool(
        text in secrets_in(name, text) or _SECRET_NAME.search(name) or _SECRET_INSIDE.search(text)
    )
