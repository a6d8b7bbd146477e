"""What KEDA's triggers that speak HTTP have in common, as the keys of an `HttpSource`."""

from urllib.parse import quote

from ebbtide.model.settings import SettingError
from ebbtide.model.trigger import UNSET, Trigger, Unsupported, is_variable
from ebbtide.signals._triggers import AUTH, without_none
from ebbtide.support.text import quoted

# Each way to log in, and a parameter that it cannot do without.
_MODES = {
    "basic": "username",
    "bearer": "bearerToken",
    "tls": "cert",
    "apiKey": "apiKey",
    "custom": "customAuthValue",
    "oauth": "oauthTokenURI",
}


def http_keys(trigger: Trigger, url_key: str) -> dict[str, object]:
    url = trigger.required(url_key, unset=f"https://{UNSET}")
    modes, headers = _modes(trigger), pairs(trigger, "customHeaders")
    if "oauth" in modes:
        raise Unsupported("it logs in with OAuth, and a rule takes only a ready 'token'")
    if "custom" in modes:
        raise Unsupported("the name of its 'customAuthHeader' is kept elsewhere; use 'headers'")
    if "apiKey" in modes:
        if trigger.has_parameter("method") or trigger.has_parameter("keyParamName"):
            raise Unsupported("where its 'apiKey' goes is kept elsewhere; use 'headers' or 'url'")
        key, name = _secret(trigger, "apiKey"), trigger.text("keyParamName")
        if trigger.text("method") == "query":
            url += f"{'&' if '?' in url else '?'}{quote(name or 'api_key')}={key}"
        else:
            headers[name or "X-API-KEY"] = key
    timeout = trigger.text("timeout") or "0"
    return {
        "url": url,
        "username": trigger.required("username", order=AUTH) if "basic" in modes else None,
        "password": trigger.secret("password", order=AUTH) if "basic" in modes else None,
        "token": _secret(trigger, "bearerToken", "token") if "bearer" in modes else None,
        "headers": headers or None,
        "tls": None if url.startswith("http://") else _tls(trigger, "tls" in modes),
        "timeout": None if timeout == "0" else timeout + "ms" * timeout.isdigit(),
    }


def pairs(trigger: Trigger, key: str) -> dict[str, str]:
    """Parses a key whose value has the form a=1,b=2."""
    text = trigger.text(key) or ""
    if is_variable(text):
        raise Unsupported(f"its {key!r} hold a secret, which must not be copied")
    parts = [part.partition("=") for part in text.split(",") if part.strip()]
    if not all(equals for _, equals, _ in parts):
        raise SettingError("must be NAME=VALUE, with commas between several", key)
    return {name.strip(): value.strip() for name, _, value in parts}


def _modes(trigger: Trigger) -> set[str]:
    if text := trigger.text("authModes", "authMode"):
        modes = {mode.strip() for mode in text.split(",")} - {""}
        for mode in modes - _MODES.keys():
            raise SettingError(f"has the unknown mode {quoted(mode)}; use {', '.join(_MODES)}")
        return modes
    if not (trigger.has_parameter("authModes") or trigger.has_parameter("authMode")):
        return set()
    trigger.warn("authModes", "is kept elsewhere, so it is guessed from the other parameters")
    modes = {mode for mode, parameter in _MODES.items() if trigger.has_parameter(parameter)}
    if "bearer" in modes or trigger.has_parameter("token"):
        return modes - {"basic"} | {"bearer"}
    return modes


def _secret(trigger: Trigger, *keys: str) -> str:
    if (text := trigger.secret(*keys)) is None:
        raise SettingError(f"has no {keys[0]!r}; add it to its TriggerAuthentication")
    return text


def _tls(trigger: Trigger, is_mutual: bool) -> dict[str, object] | None:
    keys = {
        "ca_file": trigger.file("ca"),
        "cert_file": trigger.file("cert") if is_mutual else None,
        "key_file": trigger.file("key") if is_mutual else None,
        "verify": False if trigger.flag("unsafeSsl") else None,
    }
    return without_none(keys) or None
