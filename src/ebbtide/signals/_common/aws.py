"""The settings and the client of the rules that read AWS, or a server that speaks its protocols."""

import os
import re
import time
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ebbtide.model.confinement import WITHHELD
from ebbtide.model.credentials import Credential
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.settings import SettingError, Text
from ebbtide.signals._common.blocking import BlockingSource
from ebbtide.signals._common.http import http_url
from ebbtide.signals._common.tls import Tls
from ebbtide.support import egress

ROLE_RENEWAL = 1800.0
"""An assumed role's keys last an hour, and are renewed after half of it."""

_WITHOUT_ENVIRONMENT = {
    "proxies": {},
    "ignore_configured_endpoint_urls": True,
    "defaults_mode": "legacy",
}
_AWS_HOST = re.compile(r".*\.(?:amazonaws\.(?:com|com\.cn|eu)|api\.aws)")


def is_aws(url: str) -> bool:
    return bool(_AWS_HOST.fullmatch(urlsplit(url).hostname or ""))


class AwsSource(BlockingSource):
    safe_keys = (
        "region endpoint access_key_id secret_access_key session_token role_arn external_id tls"
    )

    region: Text | None = None
    """The rule uses this AWS region. The default comes from AWS's variables or configuration."""
    endpoint: Annotated[Text, AfterValidator(http_url)] | None = None
    """The rule asks the server at this URL, in place of the cloud's own."""
    access_key_id: Credential | None = Field(None, repr=False)
    """The rule logs in with this access key. By default it uses the controller's variables, profile
    or role."""
    secret_access_key: Credential | None = Field(None, repr=False)
    """This is the secret key that goes with `access_key_id`."""
    session_token: Credential | None = Field(None, repr=False)
    """This is the session token, which temporary keys need."""
    role_arn: Credential | None = None
    """The rule uses its login to assume this role."""
    external_id: Credential | None = Field(None, repr=False)
    """This external ID is sent when the role is assumed."""
    tls: Tls | None = None
    """These certificates are used for an https:// endpoint."""

    @model_validator(mode="after")
    def _keys_are_whole(self) -> Self:
        for key, other in (
            ("access_key_id", "secret_access_key"),
            ("secret_access_key", "access_key_id"),
            ("session_token", "access_key_id"),
            ("external_id", "role_arn"),
        ):
            if getattr(self, key) and not getattr(self, other):
                raise SettingError(f"needs {other!r}; add it", key)
        if self.tls and (self.endpoint or "").startswith("http://"):
            raise SettingError("would not be used; start 'endpoint' with https://", "tls")
        return self

    def check_confined(self) -> None:
        super().check_confined()
        if not self.access_key_id:
            raise SettingError(
                f"has no 'access_key_id', and the controller's own login {WITHHELD}; add it"
            )


class AwsClient:
    """Owns a blocking botocore client. A failure recreates it, which picks up new credentials."""

    def __init__(
        self, rule: AwsSource, service: str, region: str | None, endpoint: str | None
    ) -> None:
        self._rule = rule
        self._service = service
        self._region = region
        self._endpoint = endpoint
        self._client: Any = None
        self._made_at = 0.0

    def call(self, operation: str, **arguments: object) -> Mapping[str, Any]:
        if self._rule.role_arn and time.time() > self._made_at + ROLE_RENEWAL:
            self.close()
        try:
            if self._client is None:
                self._client, self._made_at = self._connect(), time.time()
            reply: Mapping[str, Any] = getattr(self._client, operation)(**arguments)
        except Exception as error:
            self.close()
            raise EbbtideError(_cause(error)) from None
        return reply

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _connect(self) -> Any:
        rule = self._rule
        keys = rule.access_key_id, rule.secret_access_key, rule.session_token
        if rule.role_arn:
            # AWS has a separate host for STS. Compatible servers issue keys at their own endpoint.
            own = self._endpoint if self._endpoint and not is_aws(self._endpoint) else None
            sts = self._create("sts", own, keys)
            try:
                demanded = {"ExternalId": rule.external_id} if rule.external_id else {}
                reply = sts.assume_role(
                    RoleArn=rule.role_arn, RoleSessionName="ebbtide", **demanded
                )
            finally:
                sts.close()
            given = reply["Credentials"]
            keys = given["AccessKeyId"], given["SecretAccessKey"], given["SessionToken"]
        return self._create(self._service, self._endpoint, keys)

    def _create(self, service: str, endpoint: str | None, keys: tuple[str | None, ...]) -> Any:
        from botocore.config import Config  # type: ignore[import-untyped]
        from botocore.session import Session  # type: ignore[import-untyped]

        session, tls, timeout = Session(), self._rule.tls or Tls(), self._rule.timeout
        session.register_component("data_loader", _loader())
        # Dates are never used, and parsing them is most of the cost of a listing.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        # botocore alone ignores AWS_REGION, which is the one that pods are given.
        region = (
            self._region or os.environ.get("AWS_REGION") or session.get_config_variable("region")
        )
        certificate = tls.cert_file and (str(tls.cert_file), str(tls.key_file or tls.cert_file))
        config = Config(
            # Retry once for a transient fault. More tries would hide the cause behind a timeout.
            retries={"mode": "standard", "total_max_attempts": 2},
            connect_timeout=timeout / 3,
            read_timeout=timeout,
            client_cert=certificate,
            **(_WITHOUT_ENVIRONMENT if egress.is_restricted() else {}),
        )
        return session.create_client(
            service,
            region_name=region or (endpoint and "us-east-1"),
            endpoint_url=endpoint,
            verify=tls.ca_file and str(tls.ca_file),
            aws_access_key_id=keys[0],
            aws_secret_access_key=keys[1],
            aws_session_token=keys[2],
            config=config,
        )


@cache
def _loader() -> object:
    """The loader that all rules share, since it holds megabytes of service descriptions."""
    from botocore.loaders import create_loader  # type: ignore[import-untyped]

    return create_loader()


def _cause(error: Exception) -> str:
    from botocore import exceptions, parsers  # type: ignore[import-untyped]

    details = getattr(error, "kwargs", {})
    server = urlsplit(str(details.get("endpoint_url", ""))).netloc.rpartition("@")[2]
    match error:
        case exceptions.ClientError():
            said = error.response.get("Error", {})
            message = " ".join(str(said.get("Message") or "").split())[:400]
            return f"{error.operation_name} failed with {said.get('Code')}: {message}".rstrip(": ")
        case exceptions.NoCredentialsError():
            return "found no AWS credentials; set 'access_key_id', or give the controller a role"
        case exceptions.NoRegionError():
            return "the region is not known; set 'region'"
        case exceptions.SSLError():
            return f"TLS with {server} failed: {details.get('error')}"
        case exceptions.EndpointConnectionError() | exceptions.ConnectTimeoutError():
            why = getattr(details.get("error"), "__cause__", None)
            if not isinstance(why, egress.ForbiddenAddress):
                why = getattr(why, "strerror", None)
            return f"cannot connect to {server}: {why or 'no answer'}"
        case parsers.ResponseParserError():
            return "the reply is not in AWS's format; check 'endpoint'"
    return describe(error)
