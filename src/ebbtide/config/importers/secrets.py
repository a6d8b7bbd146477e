"""Which values of another tool's file must not be copied into the new one."""

import re

from ebbtide.support.secret_shapes import is_secret

_SECRET_NAME = re.compile(r"(?i)connection.?string|(?:^|[_-])(?:dsn|pass|pwd|sas|pat)$")
_PASSWORD_NAME = re.compile(r"(?i)pass|pwd")
# With such a name, any value is a secret. OUTPUT_KEY or TOKEN_ISSUER only may hold one.
_SURE_NAME = re.compile(
    r"""(?ix) passw | passphrase
      | (?: pass | pwd | pw | secret | token | credentials? | authorization | cookie | auth | dsn
          | sas | pat | sig | signature | connection.?string
          | (?: api | access | account | app | auth | client | crypt(?:ion|o)? | hmac | jwt
              | licen[sc]e | master | private | secret | session | shared | signing | subscription
            ) .?key (?:.?base)?
        ) (?: .?value | .?[0-9]+ )? $"""
)
_WORD = r"(?:[A-Z]?[a-z]{1,16}|[A-Z]{1,8}|[A-Za-z]{0,2}[0-9]{1,12}[a-z]?)"
_WORDS = re.compile(rf"{_WORD}(?:[-_.:/, ]{{1,3}}{_WORD}){{0,40}}[/:]?")
_PLACE = re.compile(r"(?:[a-z][a-z0-9+]{0,20}://|[.~]?/\.?)(.+)")
_REFERENCE = re.compile(r"\$\(\w+\)|arn:aws[\w:/+=.@-]+")
_SETTING = re.compile(r"(?i)[0-9.]{1,7}|true|false|yes|no|on|off")
# This finds a secret in a connection string, a URL, a header or a command line.
# What follows a $ is only a reference.
_SECRET_INSIDE = re.compile(
    r"""(?ix) (?: passw(?:or)?d | pwd | secret | token | (?:api|access|account).?key | \bsig )
              ["']? (?: = | :\ ? ) ["']? [^\s$"']
          | -- (?: [a-z]{1,20}- ){0,3} (?: password | secret | token | api-key ) \ ["']? [^\s$"'-]
          | \b (?: Bearer | Basic ) \ [\w+/=.-]{8}
          | (?<!ssh) (?<!abfs) (?<!abfss) (?<!wasb) (?<!wasbs) :// [^\s/@$]{1,1024} @
          | PRIVATE\ KEY-----"""
)


def holds_secret(name: str, text: str) -> bool:
    """Guesses whether a value is secret. If its name leaves doubt, plain words are not."""
    if not text or _REFERENCE.fullmatch(text):
        return False
    if _SETTING.fullmatch(text) and not _PASSWORD_NAME.search(name):
        return False
    if _SECRET_INSIDE.search(text):
        return True
    if not (is_secret(name, text) or _SECRET_NAME.search(name)):
        return False
    # A path or a URL that is made of words only says where a secret is.
    if (place := _PLACE.fullmatch(text)) and _WORDS.fullmatch(place[1]):
        return bool(_PASSWORD_NAME.search(name))
    return bool(_SURE_NAME.search(name)) or not _WORDS.fullmatch(text)
