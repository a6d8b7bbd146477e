"""Settings, and the answers that the tests' cluster cannot be made to give."""

import json
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from ebbtide import config
from ebbtide.backends.yarn.rest import Rest
from ebbtide.backends.yarn.settings import Yarn
from ebbtide.backends.yarn.shipping import Shipping
from ebbtide.model.errors import EbbtideError, NotFound, NotReady

URL = "http://rm.example:8088"


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"url": None}, "url"),
        ({"url": "rm.example:8088"}, "must be a ResourceManager's URL"),
        ({"url": "http://me:secret@rm.example"}, "must be a ResourceManager's URL"),
        ({"url": [URL, "https://other.example"]}, "has both http and https"),
        ({"archives": ["hdfs:///envs/env.tar.gz"]}, "must be a path on the controller's machine"),
        ({"archives": ["worker.py"]}, "list it under 'files'"),
        ({"archives": ["env.tar.gz"], "files": ["old/env"]}, "would be a second 'env'"),
        ({"files": [".."]}, "has no name of its own"),
        ({"python": "python'; reboot; '"}, "python"),
        ({"classpath": ["$(reboot)"]}, "classpath"),
    ],
)
def test_a_bad_key_is_named(keys, complaint):
    pool = {"run": "true", "max_replicas": 1, "yarn": {"url": URL, **keys}}
    with pytest.raises(EbbtideError, match=complaint) as caught:
        config.parse(json.dumps({"backend": "yarn", "pools": {"p": pool}}), Path("e.yaml"), {})
    assert "secret" not in str(caught.value)


async def test_a_missing_file_is_named(tmp_path):
    settings = Yarn(url=URL, files=[tmp_path / "wroker.py"])
    with pytest.raises(EbbtideError, match=r"cannot ship .*/wroker\.py: No such file"):
        await Shipping(tmp_path).parcels(settings)


async def test_it_finds_the_active_manager_and_believes_only_yarns_own_404():
    async def active(request):
        if request.path.endswith("gone"):
            return web.json_response({"RemoteException": {"message": "not found"}}, status=404)
        if request.path.endswith("proxied"):
            return web.Response(status=404, text="<html>Not Found</html>")
        return web.json_response({"got": await request.text()})

    async def standby(request):
        scheme = "ftp" if request.path.endswith("elsewhere") else "http"
        raise web.HTTPTemporaryRedirect(first.make_url(request.path).with_scheme(scheme))

    def server(handler):
        (application := web.Application()).router.add_route("*", "/{path:.*}", handler)
        return TestServer(application)

    async with server(active) as first, server(standby) as second:
        rest = Rest(Yarn(url=["http://127.0.0.1:1", str(second.make_url(""))]))
        try:
            assert await rest.manager("apps", "POST", b"<a/>") == {"got": "<a/>"}
            with pytest.raises(NotReady, match="answered 307"):
                await rest.manager("elsewhere")
            with pytest.raises(NotFound):
                await rest.manager("gone")
            with pytest.raises(EbbtideError, match="answered 404") as caught:
                await rest.manager("proxied")
            assert not isinstance(caught.value, NotFound)
        finally:
            await rest.close()
