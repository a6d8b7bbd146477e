"""Settings whose text is kept elsewhere: in a file, or in a Kubernetes Secret.

A rule is checked with a `Reference` in such a field, and opened only once the text has been put in
its place. So a signal sees plain text, and only a model's validator may meet a `Reference`.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from ebbtide.model.errors import BadInput
from ebbtide.model.settings import FilePath, Frozen, HeaderText, SettingError, Settings, Text

S = TypeVar("S", bound=Settings)

_KubernetesName = Annotated[Text, Field(pattern=r"^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$")]


class SecretRef(Settings):
    safe_keys = "secret key"

    file: FilePath | None = None
    """A file that holds the text. A line break at its end is dropped."""
    secret: _KubernetesName | None = None
    """The name of a Kubernetes Secret."""
    key: Text | None = None
    """The key within the Secret."""
    namespace: _KubernetesName | None = None
    """The Secret's namespace. By default the controller's own."""
    context: Text | None = None
    """The kubeconfig's context. By default the current one."""

    @model_validator(mode="after")
    def _is_one_place(self) -> Self:
        if not (self.model_fields_set == {"file"} or (self.secret and self.key and not self.file)):
            raise ValueError("must be text, {file: PATH} or {secret: NAME, key: KEY}")
        return self

    def __str__(self) -> str:
        if self.file:
            return f"the file {self.file}"
        name = "/".join(filter(None, (self.context, self.namespace, self.secret)))
        return f"the key {self.key} of Secret {name}"


class Reference(str):
    """Stands for text that has yet to be fetched. Its own value says where the text is."""

    secret_ref: SecretRef

    @classmethod
    def to(cls, secret_ref: SecretRef) -> Self:
        reference = cls(secret_ref)
        reference.secret_ref = secret_ref
        return reference


class Referable:
    """Goes last in a text field's `Annotated`. The checks before it apply to the fetched text."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        as_written = core_schema.plain_serializer_function_ser_schema(cls._dump)
        return core_schema.with_info_wrap_validator_function(
            cls._check, handler(source), serialization=as_written
        )

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        keys = {key: {"type": "string"} for key in SecretRef.model_fields}
        place = {"type": "object", "properties": keys, "additionalProperties": False}
        return {"anyOf": [handler(schema), place]}

    @staticmethod
    def _check(value: Any, as_text: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        if isinstance(value, Reference):
            return value
        if not isinstance(value, dict):
            return as_text(value)
        for key in value.keys() - SecretRef.model_fields.keys():
            raise SettingError("is unknown; write {file: PATH} or {secret: NAME, key: KEY}", key)
        return Reference.to(SecretRef.model_validate(value, context=info.context))

    @staticmethod
    def _dump(value: str) -> object:
        if isinstance(value, Reference):
            return value.secret_ref.model_dump(mode="json", exclude_unset=True)
        return value


Credential = Annotated[Text, Referable]
CredentialHeaders = Frozen[HeaderText, Annotated[HeaderText, Referable]]


class KeyFiles(Settings):
    """Settings whose paths name certificates or keys. A change to one reopens the rule.

    Beside a path `NAME_file` there may be a key `NAME`, which has the text in place of the file.
    """

    def in_files(self, save: Callable[[str], Path]) -> Self:
        """The settings with such texts moved to files, which is all that most clients take."""
        changes: dict[str, Path | None] = {}
        for key, text in self:
            if hasattr(self, f"{key}_file") and text and not isinstance(text, Reference):
                changes |= {key: None, f"{key}_file": save(text)}
        return self.model_copy(update=changes)


def references(value: object) -> Iterator[SecretRef]:
    return (each.secret_ref for each in _within(value) if isinstance(each, Reference))


def key_files(value: object) -> Iterator[Path]:
    for settings in _within(value):
        if isinstance(settings, KeyFiles):
            yield from (path for _, path in settings if isinstance(path, Path))


def filled(settings: S, text_at: Callable[[SecretRef], str]) -> S:
    """The settings with each `Reference` replaced, checked as if the file had the text."""
    try:
        result: S = _filled(settings, text_at)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        path = (*first["loc"], *getattr(first.get("ctx", {}).get("error"), "path", ()))
        places = " and ".join(sorted(map(str, set(references(settings)))))
        subject = repr(str(path[-1])) if path else "the rule"
        cause = first["msg"].removeprefix("Value error, ")
        raise BadInput(f"with {places} filled in, {subject} {cause}") from None
    return result


def _within(value: object) -> Iterator[object]:
    yield value
    if isinstance(value, Settings):
        value = dict(value)
    if isinstance(value, Mapping):
        value = tuple(value.values())
    for item in value if isinstance(value, tuple) else ():
        yield from _within(item)


def _filled(value: Any, text_at: Callable[[SecretRef], str]) -> Any:
    if isinstance(value, Reference):
        return text_at(value.secret_ref)
    if not any(references(value)):
        return value
    if isinstance(value, Settings):
        given = {key: _filled(getattr(value, key), text_at) for key in value.model_fields_set}
        return type(value).model_validate(given)
    if isinstance(value, Mapping):
        return {key: _filled(item, text_at) for key, item in value.items()}
    return tuple(_filled(item, text_at) for item in value)
