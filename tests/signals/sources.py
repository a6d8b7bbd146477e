"""What the tests of the rules that read HTTP, SQL and the clouds have in common."""

import json
import os
import ssl

from ebbtide.model.clock import Clock
from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Unavailable
from ebbtide.model.signal import SignalContext
from tests.config import files
from tests.config.test_import_keda import converter, login, scaled, trigger

AWS_KEYS = {"access_key_id": "AKIADUMMY", "secret_access_key": "not-for-logs"}


def signal_of(directory, keys, **context):
    text = files.rules(json.dumps({"target": 1, **keys}, default=str))
    (rule,) = files.loaded(text).pools["web"].rules
    return rule.open(SignalContext(Clock(), directory, None, lambda: None, **context))


async def reading_of(directory, keys, **context):
    """Any failure but an `EbbtideError` is a bug: its text was not written for users."""
    signal = signal_of(directory, keys, **context)
    try:
        return await signal.read()
    except EbbtideError as error:
        return Unavailable(str(error))
    finally:
        await signal.close()


def error_in(keys):
    (error,) = files.errors(files.rules(json.dumps({"target": 1, **keys})))
    return error


def imported(directory, kind, metadata, *parameters, identity=None):
    authentication = login(*parameters, of="configMap")  # Its keys become variables.
    if identity:
        authentication["spec"]["podIdentity"] = {"provider": identity}
    return converter(directory)([scaled(trigger(kind, metadata, "login")), authentication])


def server_tls(certificate, key, client_authority=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    if client_authority:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(client_authority)
    return context


def leave_the_clouds(monkeypatch, directory):
    """So that no SDK finds this machine's credentials, or asks a metadata address for some."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(directory / name))
