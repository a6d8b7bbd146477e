"""KEDA's triggers as the keys of rules, for the mappings too long to stand beside their rule."""

from collections.abc import Mapping, Sequence

from ebbtide.model.trigger import Origin, Trigger

# These are the orders in which KEDA looks for a value. Each key has its own.
AUTH: Sequence[Origin] = ("auth",)
OR_AUTH: Sequence[Origin] = ("metadata", "auth")
OR_ENV: Sequence[Origin] = ("metadata", "env")
AUTH_BEFORE_ENV: Sequence[Origin] = ("metadata", "auth", "env")


def certificates(trigger: Trigger, *other_cert_keys: str) -> dict[str, object] | None:
    """The keys under `tls`, if there are any."""
    keys = {
        "ca_file": trigger.file("ca"),
        "cert_file": trigger.file(*other_cert_keys, "cert"),
        "key_file": trigger.file("key"),
        "key_password": trigger.secret("keyPassword", order=AUTH),
        "verify": False if trigger.flag("unsafeSsl") else None,
    }
    return without_none(keys) or None


def without_none(keys: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in keys.items() if value is not None}
