"""`ebbtide manifests`, in this process."""

import json

from click.testing import CliRunner

from ebbtide.cli.manifests import manifests


def invoke(directory, pools, *flags, **top):
    (file := directory / "printed.yaml").write_text(
        json.dumps({"backend": "keda", "pools": pools, **top})
    )
    environment = {"EBBTIDE_IMAGE": "ebbtide:1"}
    return CliRunner(env=environment).invoke(manifests, [str(file), *flags], catch_exceptions=False)


def printed(directory, pools, *flags, **top):
    return json.loads(invoke(directory, pools, "--json", *flags, **top).stdout)["items"]
