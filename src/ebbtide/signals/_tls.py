"""How a rule reaches its source over TLS."""

from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from ebbtide.model.credentials import KeyFiles
from ebbtide.model.settings import FilePath, Flag, SettingError


class Tls(KeyFiles):
    ca_file: FilePath | None = None
    """The authorities to trust, as PEM."""
    cert_file: FilePath | None = None
    """A client certificate, as PEM."""
    key_file: FilePath | None = None
    """Its key, unless that is in `cert_file`."""

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise SettingError("needs its certificate; add 'cert_file'", "key_file")
        return self


def _flag_or_map(value: object) -> object:
    if not isinstance(value, str | bool):
        return value
    if (text := str(value).lower()) not in ("true", "false"):
        raise ValueError("must be true, false, or a map such as {ca_file: ca.pem}")
    return {} if text == "true" else None


OptionalTls = Annotated[
    Tls | None, BeforeValidator(_flag_or_map, json_schema_input_type=Tls | Flag | None)
]
