"""Showing stored data without its secrets, and taking it back without storing a mask.

What is masked depends only on the data itself, and never on what else the controller knows.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ebbtide.model.errors import BadInput
from ebbtide.support.secret_shapes import MASK, is_secret, name_of, secret_spans
from ebbtide.support.text import quoted

_MASKED_VARIABLE = re.compile(r"\([^\s=()]{1,200}=\*\*\*\)")
_SHORTEST_VARIABLE = 6
"""A shorter value may turn up in a command by chance, so it is not masked."""
_MOST_VARIABLES = 100


def masked_command(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """A secret that is also in `env` is shown as (NAME=***), so that it is known for a mask."""
    text = _masked_text("\0".join(command))
    names = {
        value: name
        for name, value in env.items()
        if len(value) >= _SHORTEST_VARIABLE and is_secret(name, value)
    }
    if values := sorted(names, key=len, reverse=True)[:_MOST_VARIABLES]:
        text = re.sub("|".join(map(re.escape, values)), lambda m: f"({names[m[0]]}={MASK})", text)
    return text.split("\0")


def has_mask(words: Sequence[str]) -> bool:
    """Whether a mask stands where a secret belongs. Asterisks elsewhere are only text."""
    if MASK not in (text := "\0".join(words)):
        return False
    secrets = (text[start:end] for start, end in secret_spans(text))
    return MASK in secrets or bool(_MASKED_VARIABLE.search(text))


def masked(value: Any, name: str = "") -> Any:
    """JSON data with its secrets masked. `name` is the key that it is under."""
    if value not in (None, {}, []) and is_secret(name, str(value)):
        return MASK
    if isinstance(value, dict):
        return {key: masked(item, name_of(key, value)) for key, item in value.items()}
    if _is_command(value):
        return masked_command(value, {})
    if isinstance(value, list):
        return [masked(item) for item in value]
    return _masked_text(value) if isinstance(value, str) else value


def unmasked(given: Any, stored: Any, path: str, name: str = "") -> Any:
    """`given`, with each mask replaced by what it stood for in `stored`.

    Raises `BadInput` for a mask of which that cannot be told for certain.
    """
    if MASK not in str(given):
        return given
    if stored is not None and repr(given) == repr(masked(stored, name)):  # 1 == True in Python.
        return stored
    if isinstance(given, dict):
        before = stored if isinstance(stored, dict) else {}
        return {
            key: unmasked(item, before.get(key), f"{path}.{key}", name_of(key, given))
            for key, item in given.items()
        }
    if isinstance(given, list):
        items = stored if isinstance(stored, list) else []
        restored = [
            unmasked(item, _counterpart(item, given, items), f"{path}.{index}")
            for index, item in enumerate(given)
        ]
        if not (_is_command(restored) and has_mask(restored)):
            return restored
    elif not (is_secret(name, given) if given == MASK else has_mask([given])):
        had_masks = isinstance(stored, str) and masked(stored, name) != stored
        if given == stored or not had_masks:
            return given
    raise BadInput(
        f"{quoted(path)} has {MASK} in place of a secret, and is not as it was read, "
        "so the secret cannot be filled in; write it in full"
    )


def _masked_text(text: str) -> str:
    parts, position = [], 0
    for start, end in secret_spans(text):
        parts += [text[position:start], MASK]
        position = end
    return "".join([*parts, text[position:]])


def _is_command(value: Any) -> bool:
    is_list = isinstance(value, list) and bool(value)
    return is_list and all(isinstance(word, str) and "\0" not in word for word in value)


def _counterpart(item: Any, given: Sequence[Any], stored: Sequence[Any]) -> Any:
    """The one stored item that this one was read from. A position is no proof: lists get sorted."""
    if MASK not in str(item):
        return None
    if len(given) == len(stored) == 1:
        return stored[0]
    if isinstance(item, dict) and "name" in item:
        alike = [e for e in stored if isinstance(e, dict) and e.get("name") == item["name"]]
    else:
        alike = [each for each in stored if masked(each) == item]
    return alike[0] if alike and all(each == alike[0] for each in alike) else None
