from ebbtide.kube.resources import ApiResource

MAPS = ApiResource("v1", "ConfigMap", "configmaps")


def config_map(name, **labels):
    return {"metadata": {"name": name, "labels": {"ours": "yes", **labels}}}


def pod(name, script="trap '' TERM; sleep 600", **spec):
    container = {"name": "main", "image": "localhost/busybox:test", "command": ["sh", "-c", script]}
    return {"metadata": {"name": name}, "spec": {"containers": [container], **spec}}


def names(items):
    return [item["metadata"]["name"] for item in items]


def ignore():
    pass


def stored(name, version, uid="1", **metadata):
    """A pod as the server would send it."""
    metadata |= {"name": name, "namespace": "n", "uid": name + uid, "resourceVersion": str(version)}
    return {"kind": "Pod", "metadata": metadata}
