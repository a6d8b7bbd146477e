"""How a rule reaches its source over TLS."""

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from ebbtide.model.credentials import Credential, KeyFiles
from ebbtide.model.errors import EbbtideError
from ebbtide.model.settings import FilePath, Flag, SettingError

if TYPE_CHECKING:
    from ssl import SSLContext


class Tls(KeyFiles):
    safe_keys = "ca cert key"

    ca_file: FilePath | None = None
    """This PEM file has the certificate authorities to trust."""
    cert_file: FilePath | None = None
    """This PEM file has a client certificate."""
    key_file: FilePath | None = None
    """This PEM file has the client certificate's key, unless that is in `cert_file`."""
    ca: Credential | None = None
    """This is the PEM text itself, such as from a Secret, in place of `ca_file`."""
    cert: Credential | None = None
    """This is the PEM text itself, in place of `cert_file`."""
    key: Credential | None = Field(None, repr=False)
    """This is the PEM text itself, in place of `key_file`."""

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        for key in ("ca", "cert", "key"):
            if getattr(self, key) and getattr(self, f"{key}_file"):
                raise SettingError(f"cannot go with '{key}_file'; keep one of them", key)
        if (self.key_file or self.key) and not (self.cert_file or self.cert):
            key, fix = ("key", "cert") if self.key else ("key_file", "cert_file")
            raise SettingError(f"needs its certificate; add {fix!r}", key)
        return self


class ClientTls(Tls):
    safe_keys = "key_password verify"

    key_password: Credential | None = Field(None, repr=False)
    """This password opens an encrypted key."""
    verify: Flag = True
    """The server's certificate is checked. With false, any certificate is accepted."""

    def context(self) -> "SSLContext":
        """Builds the TLS context. This reads files, and so blocks."""
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            if not self.verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            elif self.ca_file:
                context.load_verify_locations(self.ca_file)
            else:
                context.load_default_certs()
        except OSError as error:
            cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise EbbtideError(f"cannot load {self.ca_file}: {cause}") from None
        try:
            if self.cert_file:
                # Without a password, OpenSSL would wait for one to be typed.
                context.load_cert_chain(self.cert_file, self.key_file, self.key_password or "")
        except OSError as error:
            mismatch = "they are not a PEM pair, or 'key_password' is wrong"
            cause = mismatch if isinstance(error, ssl.SSLError) else error.strerror
            raise EbbtideError(f"cannot load {self.cert_file} and its key: {cause}") from None
        return context


def flag_or_map(value: object) -> object:
    if not isinstance(value, str | bool):
        return value
    if (text := str(value).lower()) not in ("true", "false"):
        raise ValueError("must be true, false, or a map such as {ca_file: ca.pem}")
    return {} if text == "true" else None


OptionalTls = Annotated[
    Tls | None, BeforeValidator(flag_or_map, json_schema_input_type=Tls | Flag | None)
]
