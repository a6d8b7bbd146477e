"""The labels and annotations that Ebbtide reads and writes."""

from ebbtide.kube.resources import Json

OWNER = "ebbtide/owner"
"""Identifies the installation, pool and group. Only objects with it are ever cleaned up."""
POOL = "ebbtide/pool"
REVISION = "ebbtide/revision"
ORDINAL = "ebbtide/ordinal"
HELD = "ebbtide/held"
INSTALLATION = "ebbtide/installation"

# Others set these two annotations.
HOLD = "ebbtide/hold"
RELEASE = "ebbtide/release"

DRAINING = "ebbtide/draining"
REPLACED = "ebbtide/replaced"
PROBE = "ebbtide/readiness-probe"
WIRED = "ebbtide/wired"
"""The guard has given the pod the controller's address and a token."""
OWN_GRACE = "ebbtide/own-grace-period"
"""The grace period that the guard replaced, when it also gave the pod a `preStop` hook."""
AUTHORITY = "ebbtide/controller-certificate"

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
POD_INDEX = "apps.kubernetes.io/pod-index"


def label(obj: Json, key: str) -> str | None:
    value: str | None = (obj["metadata"].get("labels") or {}).get(key)
    return value


def annotation(obj: Json, key: str) -> str | None:
    value: str | None = (obj["metadata"].get("annotations") or {}).get(key)
    return value


def hold(pod: Json) -> str | None:
    """The text of a pod's or a template's hold annotation, unless that is empty or false."""
    text = str(annotation(pod, HOLD) or "").strip()
    return None if text.lower() in ("", "false", "0") else text[:200]
