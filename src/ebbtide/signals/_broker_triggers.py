"""KEDA's Kafka and RabbitMQ triggers as the keys of rules."""

from collections.abc import Sequence

from ebbtide.model.settings import SettingError
from ebbtide.model.text import quoted
from ebbtide.model.trigger import ANYWHERE, UNSET, Origin, Trigger, Unsupported, is_variable

_AUTH: Sequence[Origin] = ("auth",)
_OR_AUTH: Sequence[Origin] = ("metadata", "auth")
_OR_ENV: Sequence[Origin] = ("metadata", "env")
_AUTH_BEFORE_ENV: Sequence[Origin] = ("metadata", "auth", "env")


def kafka_keys(trigger: Trigger) -> dict[str, object]:
    topic = trigger.text("topic", order=_OR_ENV)
    policy = trigger.text("offsetResetPolicy") or "latest"
    to_zero = trigger.flag("scaleToZeroOnInvalidOffset")
    is_uncapped = trigger.flag("allowIdleConsumers")
    cap = "lagging" if trigger.flag("limitToPartitionsWithLag") else "none" if is_uncapped else None
    if to_zero and policy == "earliest":
        trigger.warn("scaleToZeroOnInvalidOffset", "is ignored: messages without a commit count")
    if trigger.flag("excludePersistentLag"):
        trigger.warn("excludePersistentLag", "is ignored: a partition that is stuck counts too")
    trigger.text("version")  # The client asks the brokers.
    return {
        "servers": trigger.required("bootstrapServers", order=_OR_ENV),
        "tls": (_certificates(trigger) or True) if _kafka_uses_tls(trigger) else None,
        "sasl": _sasl(trigger),
        "group": trigger.required("consumerGroup", order=_OR_ENV),
        "topic": topic,
        "partitions": trigger.text("partitionLimitation") if topic else None,
        "offset_reset": policy,
        "await_commit": (policy == "latest" and not to_zero) or None,
        "cap": cap,
        "target": trigger.target("lagThreshold", 10),
        "activation": trigger.activation("activationLagThreshold"),
    }


def _kafka_uses_tls(trigger: Trigger) -> bool:
    if switch := trigger.text("tls"):
        if switch not in ("enable", "disable"):
            raise SettingError("must be enable or disable", "tls")
        return switch == "enable"
    if is_elsewhere := trigger.has_parameter("tls"):
        # The other guess would send the password in the clear.
        trigger.warn("tls", "is kept elsewhere and is taken as 'enable'; if it is not, remove it")
    return is_elsewhere


def _sasl(trigger: Trigger) -> dict[str, object] | None:
    # Never plain as the default, which would give the password away.
    mechanism = trigger.text("sasl", order=_OR_AUTH, unset="scram-sha-512")
    if mechanism in (None, "none"):
        return None
    if mechanism == "gssapi" or trigger.has_parameter("kerberosConfig"):
        raise Unsupported("it logs in with Kerberos (sasl: gssapi)")
    if mechanism == "aws_msk_iam" or trigger.text("awsRegion"):
        raise Unsupported("it logs in with AWS IAM (aws_msk_iam)")
    keys: dict[str, object] = {
        "mechanism": mechanism,
        "username": trigger.text("username", order=_AUTH),
        "password": trigger.secret("password", order=_AUTH),
    }
    if not (keys["username"] and keys["password"]):
        if is_variable(str(mechanism)):
            trigger.warn("sasl", "is taken as 'none', since there is no username and password")
            return None
        raise SettingError("needs the parameters 'username' and 'password'; add them", "sasl")
    if url := trigger.text("oauthTokenEndpointUri", order=_AUTH, unset=f"https://{UNSET}"):
        keys |= {
            "mechanism": "oauthbearer",
            "token_url": url,
            "scope": trigger.text("scopes", order=_AUTH),
            "extensions": trigger.text("oauthExtensions", order=_AUTH),
        }
    return _given(keys)


def rabbitmq_keys(trigger: Trigger) -> dict[str, object]:
    if (mode := trigger.text("mode")) not in (None, "QueueLength"):
        raise Unsupported(f"its 'mode' is {quoted(str(mode))}, and only QueueLength has a rule")
    is_pattern = trigger.flag("useRegex")
    if (operation := trigger.text("operation") or "sum") != "sum" and is_pattern:
        raise Unsupported(f"its 'operation' is {quoted(operation)}, and queues are only summed")
    if trigger.has_parameter("workloadIdentityResource"):
        raise Unsupported("it logs in with an Azure workload identity")
    if trigger.has_parameter("oauthTokenURI"):
        raise Unsupported("it logs in with OAuth 2")
    if trigger.flag("excludeUnacknowledged"):
        trigger.warn("excludeUnacknowledged", "is ignored: unacknowledged messages count too")
    trigger.text("pageSize")  # Every page is read.
    trigger.has_parameter("tls")  # The URL's scheme decides.

    timeout = trigger.text("timeout")
    protocol, tls = trigger.text("protocol"), _certificates(trigger)
    scheme = ("http" if is_pattern or protocol == "http" else "amqp") + ("s" if tls else "")
    url = trigger.required("host", order=_AUTH_BEFORE_ENV, unset=f"{scheme}://{UNSET}")
    if protocol == "amqp" or url.startswith("amqp"):
        trigger.warn(
            "protocol" if protocol else "host",
            "is AMQP, which cannot show unacknowledged messages; give 'url' the management API's",
        )
    return {
        "url": url,
        "vhost": trigger.text("vhostName", order=_OR_AUTH),
        "username": trigger.text("username", order=ANYWHERE),
        "password": trigger.secret("password"),
        # An unverified connection may well be a plain one.
        "tls": None if url.startswith(("amqp:", "http:")) else tls,
        "pattern" if is_pattern else "queue": trigger.required("queueName"),
        "target": trigger.target("value" if mode else "queueLength", None if mode else 20),
        "activation": trigger.activation("activationValue"),
        "timeout": f"{timeout}ms" if timeout and timeout.isdigit() else timeout,
    }


def _certificates(trigger: Trigger) -> dict[str, object] | None:
    keys: dict[str, object] = {
        "ca_file": trigger.file("ca"),
        "cert_file": trigger.file("cert"),
        "key_file": trigger.file("key"),
        "key_password": trigger.secret("keyPassword", order=_AUTH),
        "verify": False if trigger.flag("unsafeSsl") else None,
    }
    return _given(keys) or None


def _given(keys: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in keys.items() if value is not None}
