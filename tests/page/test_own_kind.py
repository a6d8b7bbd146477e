"""A kind from an installed package brings its route, its metric and its part of the page."""

import shutil
import subprocess
import sys

import pytest

from tests.support.project import ROOT

EXAMPLE = ROOT / "examples/kind-plugin"
ROUTE = "/v1/pools/classroom/seats"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    offline = ("--no-index", "--no-build-isolation", "--no-cache-dir", "--target", packages)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, EXAMPLE], check=True)
    return packages


def test_an_installed_kind_is_whole(own_site, browser, installed):
    site = own_site
    site.environment["PYTHONPATH"] = str(installed)
    site.write((EXAMPLE / "ebbtide.yaml").read_text() + "  plain: {run: x, max_replicas: 1}\n")
    site.up()

    assert site.ask("PUT", ROUTE, "wrong", {"seats": 25})[0] == 401
    assert site.ask("PUT", ROUTE, site.new_session(), {"seats": 25})[0] == 403
    status, reply = site.ask("PUT", ROUTE, site.token, {"seat": 25})
    assert status == 400 and "seats" in reply["error"]
    refusal = site.ask("PUT", "/v1/pools/plain/seats", site.token, {"seats": 25})
    assert refusal == (400, {"error": "pool plain is not of kind seats"})
    assert site.ask("PUT", ROUTE, site.token, {"seats": 25}) == (200, {"seats": 25})
    site.wait_for(3, "classroom", state="ready")

    assert "\nebbtide_booked_seats 25.0\n" in site.ask("GET", "/metrics", "")[1]
    paths = site.ask("GET", "/openapi.json", "")[1]["paths"]
    assert paths["/v1/pools/{pool}/seats"]["put"]["operationId"] == "book_seats"
    site.sign_in(browser)
    browser.go("/pools/classroom")
    browser.shows("25 seats are booked.", "p")


def test_a_broken_page_module_leaves_the_rest_of_the_page(own_site, browser, installed, tmp_path):
    copy = shutil.copytree(installed, tmp_path / "packages")
    (copy / "ebbtide_seats/page.js").write_text("export function (")
    own_site.environment["PYTHONPATH"] = str(copy)
    own_site.write((EXAMPLE / "ebbtide.yaml").read_text())
    own_site.up()
    own_site.sign_in(browser)
    browser.go("/pools/classroom")
    browser.shows("A part of this page cannot be loaded")
    browser.shows("Demand and workers")


def test_a_broken_plugin_fails_only_pools_of_its_kind(own_site, installed, tmp_path):
    copy = shutil.copytree(installed, tmp_path / "packages")
    (copy / "ebbtide_seats/plugin.py").write_text("import hay\n")
    own_site.environment["PYTHONPATH"] = str(copy)
    plain = "  plain: {run: sleep 600, min_replicas: 1, max_replicas: 1}\n"
    own_site.write((EXAMPLE / "ebbtide.yaml").read_text() + plain)
    own_site.up()
    own_site.wait_for(1, "plain", state="ready")
    [problem] = own_site.ask("GET", "/v1/pools", own_site.token)[1]["problems"]
    assert "classroom" in problem and "No module named 'hay'" in problem
