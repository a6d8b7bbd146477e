"""A rule's reading, as the API reports it for a pool and for the parts of one."""

from ebbtide.api.routes import Reply
from ebbtide.model.kind import Subscribed
from ebbtide.model.reading import Unavailable


class RuleStatus(Reply):
    name: str
    type: str
    value: float | None
    """The rule's latest reading."""
    unavailable: str | None
    """Why there is no value."""


def rule_status(subscription: Subscribed) -> RuleStatus:
    rule, reading = subscription.rule, subscription.reading
    if isinstance(reading, Unavailable):
        return RuleStatus(name=rule.name, type=rule.type, value=None, unavailable=reading.cause)
    return RuleStatus(name=rule.name, type=rule.type, value=reading.value, unavailable=None)
