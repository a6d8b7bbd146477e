"""KEDA's Kafka triggers as the keys of a `kafka` rule."""

from ebbtide.model.settings import SettingError
from ebbtide.model.trigger import UNSET, Trigger, Unsupported, is_variable
from ebbtide.signals._triggers import AUTH, OR_AUTH, OR_ENV, certificates, without_none


def kafka_keys(trigger: Trigger) -> dict[str, object]:
    topic = trigger.text("topic", order=OR_ENV)
    policy = trigger.text("offsetResetPolicy") or "latest"
    to_zero = trigger.flag("scaleToZeroOnInvalidOffset")
    is_uncapped = trigger.flag("allowIdleConsumers")
    cap = "lagging" if trigger.flag("limitToPartitionsWithLag") else "none" if is_uncapped else None
    if to_zero and policy == "earliest":
        trigger.warn("scaleToZeroOnInvalidOffset", "is ignored: messages without a commit count")
    if trigger.flag("excludePersistentLag"):
        trigger.warn("excludePersistentLag", "is ignored: a partition that is stuck counts too")
    trigger.text("version")  # The key is accepted and ignored: the client asks the brokers.
    return {
        "servers": trigger.required("bootstrapServers", order=OR_ENV),
        "tls": (certificates(trigger) or True) if _uses_tls(trigger) else None,
        "sasl": _sasl(trigger),
        "group": trigger.required("consumerGroup", order=OR_ENV),
        "topic": topic,
        "partitions": trigger.text("partitionLimitation") if topic else None,
        "offset_reset": policy,
        "await_commit": False if policy == "latest" and to_zero else None,
        "cap": cap,
        "target": trigger.target("lagThreshold", 10),
        "activation": trigger.activation("activationLagThreshold"),
    }


def _uses_tls(trigger: Trigger) -> bool:
    if switch := trigger.text("tls"):
        if switch not in ("enable", "disable"):
            raise SettingError("must be enable or disable", "tls")
        return switch == "enable"
    if is_elsewhere := trigger.has_parameter("tls"):
        # Assume TLS, since a wrong guess the other way would send the password in the clear.
        trigger.warn("tls", "is kept elsewhere and is taken as 'enable'; if it is not, remove it")
    return is_elsewhere


def _sasl(trigger: Trigger) -> dict[str, object] | None:
    # Do not default to plain, which would reveal the password to the server.
    mechanism = trigger.text("sasl", order=OR_AUTH, unset="scram-sha-512")
    if mechanism in (None, "none"):
        return None
    if mechanism == "gssapi" or trigger.has_parameter("kerberosConfig"):
        raise Unsupported("it logs in with Kerberos (sasl: gssapi)")
    if mechanism == "aws_msk_iam" or trigger.text("awsRegion"):
        raise Unsupported("it logs in with AWS IAM (aws_msk_iam)")
    keys: dict[str, object] = {
        "mechanism": mechanism,
        "username": trigger.text("username", order=AUTH),
        "password": trigger.secret("password", order=AUTH),
    }
    if not (keys["username"] and keys["password"]):
        if is_variable(str(mechanism)):
            trigger.warn("sasl", "is taken as 'none', since there is no username and password")
            return None
        raise SettingError("needs the parameters 'username' and 'password'; add them", "sasl")
    if url := trigger.text("oauthTokenEndpointUri", order=AUTH, unset=f"https://{UNSET}"):
        keys |= {
            "mechanism": "oauthbearer",
            "token_url": url,
            "scope": trigger.text("scopes", order=AUTH),
            "extensions": trigger.text("oauthExtensions", order=AUTH),
        }
    return without_none(keys)
