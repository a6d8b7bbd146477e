import contextlib
import json

import pytest

from tests.page.site import EVERY_KIND, HOSTILE, SECRET, Site
from tests.support.browser import Browser


@contextlib.contextmanager
def _site(directory):
    site = Site(directory)
    try:
        yield site
    finally:
        site.close()
    assert "Traceback" not in site.log


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    with _site(tmp_path_factory.mktemp("site")) as site:
        site.environment["API_TOKEN"] = SECRET
        site.write(HOSTILE, "hostile")
        site.write(json.dumps(EVERY_KIND))
        site.up()
        yield site


@pytest.fixture
def own_site(tmp_path):
    """For a test that restarts its controller, or needs another file."""
    with _site(tmp_path) as site:
        yield site


@pytest.fixture(scope="package")
def chromium(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """Every test ends by checking that nothing was thrown, or became markup, or left loopback."""
    chromium.forget()
    yield chromium
    assert chromium.texts("main img, main script") == []
    complaints = [each for each in chromium.complaints if "Failed to load resource" not in each]
    assert not complaints, complaints[0]
    loopback = "http://127.0.0.1:", "https://127.0.0.1:"
    assert [url for url in chromium.requests if not url.startswith(loopback)] == []
    assert chromium.dialogs == []


@pytest.fixture
def page(site, browser):
    """The overview, signed in."""
    if not browser.run("location.href").startswith(site.url) or not browser.texts(".pulse"):
        site.sign_in(browser)
    browser.go("/")
    browser.shows("Pools", "h1")
    return browser
