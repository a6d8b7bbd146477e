"""The kinds of object that Ebbtide uses, and where the API serves them."""

from typing import Any, NamedTuple
from urllib.parse import quote

from ebbtide.model.errors import BadInput
from ebbtide.support.text import quoted

Json = dict[str, Any]


class ApiResource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True
    optional: bool = False
    """A cluster may well not have this kind, so its absence is not logged."""

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        """The URL path of an object or a collection. With no namespace, it spans all of them."""
        parts = [self.plural, name, subresource]
        if self.namespaced and namespace is not None:
            parts = ["namespaces", namespace, *parts]
        elif self.namespaced and name is not None:
            raise BadInput(f"the {self.kind} {quoted(name)} needs a namespace")
        segments = [_segment(part) for part in parts if part is not None]
        return "/".join([group_path(self.api_version), *segments])


def group_path(api_version: str) -> str:
    segments = "/".join(map(_segment, api_version.split("/", 1)))
    return f"/apis/{segments}" if "/" in api_version else f"/api/{segments}"


def _segment(text: str) -> str:
    # An empty name would turn the deletion of one object into that of the whole collection.
    if text in ("", ".", ".."):
        raise BadInput(f"{quoted(text)} is not a name in Kubernetes")
    return quote(text, safe="")


PODS = ApiResource("v1", "Pod", "pods")
NODES = ApiResource("v1", "Node", "nodes", namespaced=False)
SECRETS = ApiResource("v1", "Secret", "secrets")
EVENTS = ApiResource("v1", "Event", "events")
POD_TEMPLATES = ApiResource("v1", "PodTemplate", "podtemplates")
DEPLOYMENTS = ApiResource("apps/v1", "Deployment", "deployments")
STATEFUL_SETS = ApiResource("apps/v1", "StatefulSet", "statefulsets")
REPLICA_SETS = ApiResource("apps/v1", "ReplicaSet", "replicasets")
JOBS = ApiResource("batch/v1", "Job", "jobs")
BUDGETS = ApiResource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
AUTOSCALERS = ApiResource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
SCALED_OBJECTS = ApiResource("keda.sh/v1alpha1", "ScaledObject", "scaledobjects", optional=True)
SCALED_JOBS = ApiResource("keda.sh/v1alpha1", "ScaledJob", "scaledjobs")
TOKEN_REVIEWS = ApiResource(
    "authentication.k8s.io/v1", "TokenReview", "tokenreviews", namespaced=False
)
ACCESS_REVIEWS = ApiResource(
    "authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", namespaced=False
)
