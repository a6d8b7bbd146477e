"""Private certificate authorities, and the keys that they certify."""

import ipaddress
import ssl
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from ebbtide.model.errors import BadInput

_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_PEM = serialization.Encoding.PEM
_AUTHORITY = "Ebbtide pool authority"
_SIGNING = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


class Key:
    def __init__(self, pem: str | None = None) -> None:
        """Loads a private key, or generates one if `pem` is None."""
        if pem is None:
            self._key = ec.generate_private_key(ec.SECP256R1())
        else:
            key = serialization.load_pem_private_key(pem.encode(), None)
            assert isinstance(key, ec.EllipticCurvePrivateKey)
            self._key = key

    @property
    def private(self) -> str:
        form = serialization.PrivateFormat.PKCS8
        return self._key.private_bytes(_PEM, form, serialization.NoEncryption()).decode()

    @property
    def public(self) -> str:
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return self._key.public_key().public_bytes(_PEM, form).decode()

    def certify(
        self, public_key: str, name: str, *, is_host: bool = False, lifetime: timedelta = _LIFETIME
    ) -> str:
        try:
            key = serialization.load_pem_public_key(public_key.encode())
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise BadInput("'public_key' must be an elliptic curve public key, as PEM")
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=_subject(_AUTHORITY),
            subject_name=_subject(name),
            public_key=key,
            serial_number=x509.random_serial_number(),
            not_valid_before=now - _CLOCK_SKEW,
            not_valid_after=now + lifetime,
        ).add_extension(x509.BasicConstraints(name == _AUTHORITY, None), critical=True)
        # Strict clients, such as those of Python 3.13, refuse a chain without these extensions.
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = builder.add_extension(issuer, False)
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)
        if name == _AUTHORITY:
            builder = builder.add_extension(_SIGNING, True)
        if is_host:
            builder = builder.add_extension(x509.SubjectAlternativeName([_host(name)]), False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM).decode()


class Authority:
    """Anyone with a certificate from a Dask pool's authority can run any code on that pool."""

    def __init__(self, key: str, certificate: str) -> None:
        self.key = Key(key)
        self.certificate = certificate

    @classmethod
    def generate(cls) -> Self:
        key = Key()
        return cls(key.private, key.certify(key.public, _AUTHORITY))

    @classmethod
    def from_record(cls, record: Mapping[str, str] | None) -> Self:
        """The stored authority, renewed if that is due, or a new one if none is stored."""
        return cls(**record).renewed() if record else cls.generate()

    @property
    def record(self) -> dict[str, str]:
        return {"key": self.key.private, "certificate": self.certificate}

    def certify_server(
        self, server: ssl.SSLContext, host: str, lifetime: timedelta = _LIFETIME
    ) -> None:
        """Gives the server a new key, and a certificate for this host."""
        key = Key()
        certificate = self.key.certify(key.public, host, is_host=True, lifetime=lifetime)
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(certificate + key.private)
            file.flush()
            server.load_cert_chain(file.name)

    def renewed(self) -> Self:
        """A new certificate, once half of this one's life is over. Both verify the same chains."""
        certificate = x509.load_pem_x509_certificate(self.certificate.encode())
        if certificate.not_valid_after_utc - datetime.now(UTC) > _LIFETIME / 2:
            return self
        return type(self)(self.key.private, self.key.certify(self.key.public, _AUTHORITY))


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:64])])
