"""The base of every settings model, and the structured types that they share."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Never, Self, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    JsonValue,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from ebbtide.model.described import Described

K = TypeVar("K")
V = TypeVar("V")


class Settings(Described):
    """An immutable part of the file. A field's docstring is its entry in the schema."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        hide_input_in_errors=True,  # The input may be a secret.
        defer_build=True,
    )
    safe_keys: ClassVar[str] = ""
    """The keys of this class that a `Pool` resource may set, with spaces between them.

    It is not inherited. `model/confinement.py` says what makes a key safe.
    """

    def check_confined(self) -> None:
        """Raises `SettingError` for a value of a safe key that a `Pool` resource may not have."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_left_out(cls, data: Any) -> Any:
        # Drop only known keys, since a misspelt key is an error with or without a value.
        if isinstance(data, dict) and None in data.values():
            fields = cls.model_fields
            return {k: value for k, value in data.items() if value is not None or k not in fields}
        return data


class SettingError(ValueError):
    """Raised by a validator to point at a key below the model that it checks."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class Unquoted(str):
    """A YAML scalar as it was typed. The field decides what it means, so 1.10 can stay text."""


class FrozenDict(dict[K, V]):
    """A dict that cannot change, so that the settings that hold one are hashable."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type[Self], tuple[dict[K, V]]]:
        return type(self), (dict(self),)

    def _refuse(self, *args: object, **kwargs: object) -> Never:
        raise TypeError("settings cannot be changed")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse


def _command(value: object) -> str | tuple[str, ...]:
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise ValueError("must be a shell line, or a list of a program and its arguments")
    if not words or not words[0].strip():
        raise ValueError("is empty; write the command to run")
    plain = tuple(_without_nul(str(word)) for word in words)
    return plain[0] if isinstance(value, str) else plain


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot contain a NUL character; remove it")
    return text


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("is not a variable name; use letters, digits and '_'")
    return name


def _header(text: str) -> str:
    if not text.isprintable():
        raise ValueError("cannot contain line breaks or control characters; remove them")
    return text


def _with_home(path: Path) -> Path:
    _without_nul(str(path))
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError("names an unknown user's home; write the path in full") from None


def _relative_to_file(path: Path, info: ValidationInfo) -> Path:
    directory: Path = (info.context or {}).get("directory", Path())
    return directory / path


def _one_or_more(value: object) -> object:
    if value == []:
        raise ValueError("is empty; write at least one")
    return [value] if isinstance(value, str) else value


def typed(value: Any) -> Any:
    """Gives unquoted scalars their YAML 1.2 types, for data whose shape is the user's."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,30}", value):
        return int(value)
    is_float = re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", value[:64])
    return (
        float(value) if is_float and len(value) < 64 and math.isfinite(float(value)) else str(value)
    )


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return FrozenDict({key: _frozen(item) for key, item in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def keys_at(annotation: Any, path: Sequence[str | int]) -> set[str]:
    """The keys of the models that a path leads to, through maps, lists and unions."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        if not path:
            return set(fields)
        # Within a union, a step is the name of the branch.
        field = fields.get(str(path[0]))
        return keys_at(field.annotation if field else annotation, path[1:])
    if origin in (Mapping, dict, Sequence, list, tuple):
        path = path[1:]
    return {key for argument in arguments for key in keys_at(argument, path)}


_SCALAR: dict[str, Any] = {"type": ["string", "number", "boolean"]}
_SCALARS = WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR, "minItems": 1}]})

Text = Annotated[str, AfterValidator(_without_nul), WithJsonSchema(_SCALAR)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_one_or_more), _SCALARS]
Flag = Annotated[bool, WithJsonSchema({"type": ["boolean", "string"]})]
Command = Annotated[str | tuple[str, ...], BeforeValidator(_command), _SCALARS]
Directory = Annotated[Path, AfterValidator(_with_home)]
"""A path that stays relative, because only the backend knows what it is relative to."""
FilePath = Annotated[Directory, AfterValidator(_relative_to_file)]
Data = Annotated[JsonValue, BeforeValidator(typed), AfterValidator(_frozen), PlainSerializer(typed)]
Frozen = Annotated[Mapping[K, V], AfterValidator(FrozenDict)]
Environment = Frozen[Annotated[str, AfterValidator(_variable_name)], Text]
HeaderText = Annotated[Text, AfterValidator(_header)]
Headers = Frozen[HeaderText, HeaderText]
