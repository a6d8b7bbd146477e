"""KEDA's six Redis triggers as the keys of a `redis` rule."""

from ebbtide.model.settings import SettingError
from ebbtide.model.trigger import ANYWHERE, Trigger, is_variable
from ebbtide.signals._triggers import AUTH_BEFORE_ENV, certificates

TRIGGERS = tuple(
    f"redis{layout}{content}"
    for layout in ("", "-cluster", "-sentinel")
    for content in ("", "-streams")
)

_CLOSED_PORT = "1"


def redis_keys(trigger: Trigger) -> dict[str, object]:
    is_cluster, is_sentinel = "cluster" in trigger.type, "sentinel" in trigger.type
    addresses = _addresses(trigger)
    hosts = ",".join(addresses if is_cluster or is_sentinel else addresses[:1])
    database = 0 if is_cluster else trigger.number("databaseIndex", 0)
    if database % 1:
        raise SettingError("must be a whole number", "databaseIndex")
    scheme = "rediss" if _uses_tls(trigger) else "redis"
    return {
        "url": f"{scheme}://{hosts}" + (f"/{database:.0f}" if database else ""),
        "username": trigger.text("username", order=ANYWHERE),
        "password": trigger.secret("password"),
        "tls": certificates(trigger, "Cert") if scheme == "rediss" else None,
        "cluster": is_cluster or None,
        "sentinel": _sentinel(trigger) if is_sentinel else None,
        **(_stream(trigger) if trigger.type.endswith("streams") else _list(trigger)),
    }


def _split(text: str | None) -> list[str]:
    return [part.strip() for part in text.split(",")] if text else []


def _addresses(trigger: Trigger) -> list[str]:
    if addresses := trigger.text("address", "addresses", order=AUTH_BEFORE_ENV):
        if "@" in addresses or "/" in addresses:
            raise SettingError("has an address that is not HOST:PORT; write only those")
        return _split(addresses)
    hosts = _split(trigger.text("host", "hosts", order=ANYWHERE))
    ports = _split(trigger.text("port", "ports", order=ANYWHERE, unset=_CLOSED_PORT))
    if not (hosts and ports):
        raise SettingError("names no server; add 'address', or 'host' and 'port'")
    if any(map(is_variable, hosts + ports)):
        if "cluster" in trigger.type or "sentinel" in trigger.type:
            trigger.warn("hosts", "and 'ports' give one node; let their variables hold one each")
        del hosts[1:], ports[1:]
    if len(hosts) != len(ports):
        raise SettingError("must have as many 'hosts' as 'ports'; add the missing ones")
    hosts = [f"[{host}]" if ":" in host and not is_variable(host) else host for host in hosts]
    return [f"{host}:{port}" for host, port in zip(hosts, ports, strict=True)]


def _uses_tls(trigger: Trigger) -> bool:
    if not trigger.has_parameter("tls"):
        return trigger.flag("enableTLS")
    # Assume TLS, since a wrong guess the other way would send the password in the clear.
    trigger.warn("tls", "is kept elsewhere and is taken as 'enable'; if it is not, write redis://")
    return True


def _sentinel(trigger: Trigger) -> dict[str, object]:
    return {
        "master": trigger.required("sentinelMaster", order=AUTH_BEFORE_ENV),
        "username": trigger.text("sentinelUsername", order=AUTH_BEFORE_ENV),
        "password": trigger.secret("sentinelPassword", order=AUTH_BEFORE_ENV),
    }


def _list(trigger: Trigger) -> dict[str, object]:
    return {
        "key": trigger.required("listName"),
        "target": trigger.target("listLength", 5),
        "activation": trigger.activation("activationListLength"),
    }


def _stream(trigger: Trigger) -> dict[str, object]:
    if not (group := trigger.text("consumerGroup")):
        target = "streamLength"
    else:
        target = "lagCount" if trigger.number("lagCount", 0) else "pendingEntriesCount"
        counted = "unread" if target == "lagCount" else "unacknowledged"
        message = f"now counts unread and unacknowledged entries; KEDA counted only the {counted}"
        trigger.warn("consumerGroup", message)
    return {
        "key": trigger.required("stream"),
        "group": group,
        "target": trigger.target(target, 5),
        "activation": trigger.activation("activationLagCount"),
    }
