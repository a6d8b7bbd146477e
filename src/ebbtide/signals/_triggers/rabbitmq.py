"""KEDA's RabbitMQ trigger as the keys of a `rabbitmq` rule."""

from ebbtide.model.trigger import ANYWHERE, UNSET, Trigger, Unsupported
from ebbtide.signals._triggers import AUTH_BEFORE_ENV, OR_AUTH, certificates
from ebbtide.support.text import quoted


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
    protocol, tls = trigger.text("protocol"), certificates(trigger)
    scheme = ("http" if is_pattern or protocol == "http" else "amqp") + ("s" if tls else "")
    url = trigger.required("host", order=AUTH_BEFORE_ENV, unset=f"{scheme}://{UNSET}")
    if protocol == "amqp" or url.startswith("amqp"):
        trigger.warn(
            "protocol" if protocol else "host",
            "is AMQP, which cannot show unacknowledged messages; give 'url' the management API's",
        )
    return {
        "url": url,
        "vhost": trigger.text("vhostName", order=OR_AUTH),
        "username": trigger.text("username", order=ANYWHERE),
        "password": trigger.secret("password"),
        # A trigger may set unsafeSsl with a plain URL, for which the rule would refuse `tls`.
        "tls": None if url.startswith(("amqp:", "http:")) else tls,
        "pattern" if is_pattern else "queue": trigger.required("queueName"),
        "target": trigger.target("value" if mode else "queueLength", None if mode else 20),
        "activation": trigger.activation("activationValue"),
        "timeout": f"{timeout}ms" if timeout and timeout.isdigit() else timeout,
    }
