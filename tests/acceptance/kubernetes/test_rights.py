"""What the chart grants to rules."""

import json

from tests.support.waiting import until


def test_rules_may_read_pods_metrics_and_only_the_named_secrets(release):
    rbac = {"secrets": ["broker", "123"]}
    rendered = release.helm("template", "ebbtide", "--show-only=templates/rbac.yaml", rbac=rbac)
    release.cluster.kubectl("apply", "-f", "-", input=rendered)
    until(lambda: release.may("get", "secret/broker"))
    assert not release.may("get", "secret/ebbtide")
    assert not release.may("list", "secrets")

    # `kubectl auth can-i` would ask about plain pods, since no server here has that group.
    namespace = release.cluster.namespace
    request = {
        "namespace": namespace,
        "verb": "list",
        "group": "metrics.k8s.io",
        "resource": "pods",
    }
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {
            "user": f"system:serviceaccount:{namespace}:ebbtide",
            "resourceAttributes": request,
        },
    }
    ask = ("create", "--filename=-", "--validate=false", "-ojsonpath={.status.allowed}")
    assert release.cluster.kubectl(*ask, input=json.dumps(review)) == "true"
