"""Running the `exec` credential plugin of a kubeconfig."""

import asyncio
import base64
import contextlib
import json
import math
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE
from dataclasses import dataclass
from datetime import datetime

from ebbtide.kube.kubeconfig import ExecPlugin, KubeContext
from ebbtide.kube.resources import Json
from ebbtide.model.errors import EbbtideError
from ebbtide.support.secrets import Redactor, secrets_within, without_own_tokens
from ebbtide.support.text import duration

TIMEOUT = 60.0
_MAX_OUTPUT = 1024 * 1024


@dataclass(frozen=True, repr=False)
class ExecCredential:
    token: bytes
    certificate: bytes
    key: bytes
    expires: float
    """When the credential expires, on the wall clock."""


async def run_plugin(plugin: ExecPlugin, context: KubeContext, authority: bytes) -> ExecCredential:
    environment = without_own_tokens(os.environ) | plugin.env
    environment["KUBERNETES_EXEC_INFO"] = _information(plugin, context, authority)
    try:
        return _parse_credential(plugin, await _run(plugin, environment))
    except EbbtideError as error:
        raise EbbtideError(f"the credential plugin {plugin.command} {error}") from None


def _information(plugin: ExecPlugin, context: KubeContext, authority: bytes) -> str:
    spec: Json = {"interactive": False}
    if plugin.wants_cluster:
        cluster = {
            "server": context.server,
            "tls-server-name": context.server_name,
            "insecure-skip-tls-verify": context.insecure,
            "certificate-authority-data": base64.b64encode(authority).decode(),
            "proxy-url": context.proxy,
            "config": plugin.cluster_config,
        }
        spec["cluster"] = {key: value for key, value in cluster.items() if value}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return json.dumps(request, default=str)


async def _run(plugin: ExecPlugin, environment: dict[str, str]) -> bytes:
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            env=environment,
            start_new_session=True,
        )
    except FileNotFoundError:
        hint = " ".join(plugin.install_hint.split())
        raise EbbtideError("is not installed" + (f": {hint}" if hint else "")) from None
    except OSError as error:
        raise EbbtideError(f"cannot be run: {error.strerror}") from None
    except ValueError:
        raise EbbtideError("has an argument or variable that cannot be passed") from None

    try:
        async with asyncio.timeout(TIMEOUT):
            output, errors, code = await asyncio.gather(
                _end_of(process.stdout), _end_of(process.stderr), process.wait()
            )
    except TimeoutError:
        raise EbbtideError(f"gave no answer within {duration(TIMEOUT)}") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 1)
    if code:
        # The plugin's standard output is never shown, since it may hold a credential.
        redact = Redactor(secrets_within(environment))
        lines = redact(errors.decode(errors="replace")).strip().splitlines()
        raise EbbtideError(f"exited with code {code}" + (f": {lines[-1][:300]}" if lines else ""))
    return output


async def _end_of(stream: asyncio.StreamReader | None) -> bytes:
    data = b""
    while stream and (chunk := await stream.read(65536)):
        data = (data + chunk)[-_MAX_OUTPUT:]
    return data


def _parse_credential(plugin: ExecPlugin, output: bytes) -> ExecCredential:
    try:
        answer = json.loads(output)
        version, status = answer["apiVersion"], answer["status"]
        token, certificate, key = (
            (status.get(name) or "").encode()
            for name in ("token", "clientCertificateData", "clientKeyData")
        )
        end = status.get("expirationTimestamp")
        expires = datetime.fromisoformat(end).timestamp() if end else math.inf
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        raise EbbtideError("did not print an ExecCredential") from None
    if version != plugin.api_version:
        raise EbbtideError(f"did not answer in {plugin.api_version}, as the kubeconfig says")
    if bool(certificate) != bool(key) or not (token or key):
        raise EbbtideError("gave neither a token nor a certificate with its key")
    return ExecCredential(token, certificate, key, expires)
