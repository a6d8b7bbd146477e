"""Checking the signature of a webhook: GitHub's, or that of Standard Webhooks."""

import base64
import hashlib
import hmac
import re
from collections.abc import Iterable, Mapping

from ebbtide.model.errors import BadInput
from ebbtide.support.text import duration

_TOLERANCE = 300.0
"""How far a signed timestamp may be from the controller's clock."""
_PREFIX = "whsec_"
_GITHUB, _STANDARD = "x-hub-signature-256", "webhook-signature"


def is_signed(headers: Mapping[str, str]) -> bool:
    return _GITHUB in headers or _STANDARD in headers


def standard_key(secret: str) -> bytes | None:
    """None for a secret of GitHub's scheme. Raises `ValueError` if it is not base64."""
    if not secret.startswith(_PREFIX):
        return None
    encoded = secret.removeprefix(_PREFIX).rstrip("=")
    return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)


def verify(
    secrets: Iterable[str], headers: Mapping[str, str], body: bytes, now: float
) -> str | None:
    """The delivery's unique identity, if one of the secrets has signed it.

    The secret chooses the scheme, never the request.
    """
    for secret in secrets:
        key = standard_key(secret)
        if key is None:
            identity = _github(secret.encode(), headers, body)
        else:
            identity = _standard(key, headers, body, now)
        if identity:
            return identity
    return None


def same(sent: str, expected: str) -> bool:
    """Compares in constant time, whatever bytes were in the header."""
    return hmac.compare_digest(_bytes(sent), _bytes(expected))


def _github(key: bytes, headers: Mapping[str, str], body: bytes) -> str | None:
    if not same(
        headers.get(_GITHUB, "").lower(), f"sha256={hmac.digest(key, body, 'sha256').hex()}"
    ):
        return None
    # Do not use X-GitHub-Delivery: it is not signed, so a replay could change it.
    return f"github {hashlib.sha256(body).hexdigest()}"


def _standard(key: bytes, headers: Mapping[str, str], body: bytes, now: float) -> str | None:
    identifier, timestamp = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
    if not identifier or not re.fullmatch(r"[0-9]{1,12}", timestamp):
        return None
    signed = hmac.digest(key, _bytes(f"{identifier}.{timestamp}.") + body, "sha256")
    expected = f"v1,{base64.b64encode(signed).decode()}"
    if not any(same(each, expected) for each in headers.get(_STANDARD, "").split()):
        return None
    if (skew := abs(now - int(timestamp))) > _TOLERANCE:
        raise BadInput(
            f"webhook-timestamp is {duration(skew)} from the controller's time, "
            f"and may be at most {duration(_TOLERANCE)}"
        )
    return f"standard {identifier}"


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
