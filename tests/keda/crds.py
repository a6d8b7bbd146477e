"""KEDA's definitions in the test cluster: its own from KEDA_CRDS_DIR, or else minimal ones."""

import json
import os
from pathlib import Path

from tests.support.waiting import until

KINDS = ("ScaledObject", "ScaledJob")


def minimal(kind):
    plural = f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": "v1alpha1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": anything},
    }
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.keda.sh"},
        "spec": {"group": "keda.sh", "scope": "Namespaced", "names": names, "versions": [version]},
    }


def install(cluster):
    """They stay, since other tests may be using them."""
    if directory := os.environ.get("KEDA_CRDS_DIR"):
        texts = [Path(directory, f"keda.sh_{kind.lower()}s.yaml").read_text() for kind in KINDS]
    else:
        texts = [json.dumps(minimal(kind)) for kind in KINDS]
    everything = "\n---\n".join(["", *texts])
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input=everything)

    def are_served():
        served = cluster.kubectl("get", "--raw", "/apis/keda.sh/v1alpha1", check=False)
        return all(f'"{kind}"' in served for kind in KINDS)

    until(are_served)
