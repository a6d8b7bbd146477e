"""The names that Kubernetes accepts."""

import re
from typing import Annotated

from pydantic import AfterValidator


def _label(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError("must be 1 to 63 small letters, digits or '-'")
    return name


def _subdomain(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
        raise ValueError("must be 1 to 253 small letters, digits, '-' or '.'")
    return name


def slug(text: str, length: int) -> str:
    """Reduces the text to a form that can begin a name, or be a label's value."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "x"


Namespace = Annotated[str, AfterValidator(_label)]
ObjectName = Annotated[str, AfterValidator(_subdomain)]
