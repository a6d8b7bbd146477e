"""What KEDA's AWS triggers have in common, as the keys of an `AwsSource`."""

from ebbtide.model.trigger import ANYWHERE, Trigger
from ebbtide.signals._triggers import AUTH, OR_AUTH


def aws_keys(trigger: Trigger) -> dict[str, object]:
    """A trigger's region, endpoint and login."""
    trigger.text("identityOwner")
    keys: dict[str, object] = {
        "region": trigger.text("awsRegion", order=OR_AUTH),
        "endpoint": trigger.text("awsEndpoint"),
        "role_arn": trigger.text("awsRoleArn", order=AUTH),
    }
    if trigger.pod_identity() or keys["role_arn"]:
        key = None
    elif key := trigger.text("awsAccessKeyID", "awsAccessKeyId", order=ANYWHERE):
        keys["access_key_id"] = key
        keys["secret_access_key"] = trigger.secret("awsSecretAccessKey")
        keys["session_token"] = trigger.secret("awsSessionToken")
    if not key:
        trigger.warn(
            "awsRegion",
            "is reached with the controller's own AWS identity, not KEDA's or the workload's; "
            "give that access, or set 'role_arn'",
        )
    return keys
