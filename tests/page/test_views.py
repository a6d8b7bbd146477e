"""The overview and a pool's view, used by the keyboard alone."""

import pytest

from tests.page.site import EVERY_KIND, HOSTILE, SECRET, TOGETHER
from tests.support.waiting import until

pytestmark = TOGETHER

NAMES = "[aria-label=Pools] tbody th"
FOCUSED = "document.activeElement.textContent"


def test_the_overview_follows_demand_workers_and_the_budget(site, page):
    assert sorted(page.texts(NAMES)) == sorted(EVERY_KIND["pools"])
    page.shows("of 4", ".budget")
    until(lambda: page.row("holder")[2:5] == ["0", "1", "1"])

    page.focus("a", "counted")
    site.client.event("load", 14)
    until(lambda: page.row("counted")[2:4] == ["7", "4"])
    assert page.row("counted")[-1].endswith("max_replicas lowers 7 to 4.")
    assert page.run(FOCUSED) == "counted", "the row has moved up, and must keep the focus"
    page.use("button", "Limited")
    until(lambda: "counted" in page.texts(NAMES) and "steered" not in page.texts(NAMES))

    page.use("a", "counted")
    page.shows("Rule load reads 14; at 2 for each worker, it proposes 7.", ".decision")
    assert page.run(FOCUSED) == "counted"
    assert page.row("load")[1:4] == ["14", "2", "7"]
    page.focus(".plot")

    def last_step():
        page.press("Escape")
        page.press("ArrowLeft")
        return page.texts("figcaption time") != [""] and page.texts("figcaption b")

    until(lambda: last_step() == ["7", "4", "4", "0"])
    site.client.event("load", 0)
    page.shows("stopped", "[aria-label=Workers]")
    page.shows("lowers 7 to 4", "[aria-label='Earlier decisions']")

    # While the chart has the focus, whose loss asks for an update in the middle of one.
    page.run("history.back()")
    page.shows("Pools", "h1")
    assert page.texts("figcaption time") == [""]


def test_override_pause_and_resume(site, page):
    def override(count):
        page.focus("input[name=replicas]")
        page.type(str(count))
        page.press("Enter")

    page.go("/pools/steered")
    override(2)
    site.wait_for(2, "steered")
    page.shows("An operator set the count to 2", ".decision")
    override(5)
    site.wait_for(5, "steered")
    assert page.dialogs.pop() == "Keep 5 workers? The maximum of steered is 4."

    page.use("button", "Resume")
    site.wait_for(0, "steered")
    page.use("button", "Pause")
    page.shows("steered is paused at 0 workers", ".notice")
    site.client.event("other", 2)
    page.shows("otherwise it would be 1", ".decision")
    assert page.run(FOCUSED) == "Resume"
    page.press("Enter")
    site.wait_for(1, "steered")
    site.client.event("other", 0)


def test_a_failure_a_cron_window_a_hold_and_a_log_stay_text(site, page):
    until(lambda: HOSTILE in page.row("holder")[-1])
    page.use("a", "holder")
    page.shows(f"exited with code 3: {HOSTILE}", "[aria-label=Rules]")
    page.shows(HOSTILE, ".hold")
    assert ["1m", "1\N{EN DASH}2", "cron"] in [
        row[1:] for row in page.rows("[aria-label='Cron windows']")
    ]

    [worker] = site.workers("holder")
    page.use("a", worker["id"])
    page.shows(HOSTILE, "dialog pre")
    site.touch("go")
    page.shows("a later line", "dialog pre")
    [log] = page.texts("dialog pre")
    assert SECRET not in log and "[31m" not in log
    page.press("Escape")
    until(lambda: page.texts("dialog") == [])
    assert page.run(FOCUSED) == worker["id"]


@pytest.mark.parametrize(
    ("address", "answer"),
    [
        ("/pools/gone", "Show all pools"),
        ("/?span=never", "Show all pools"),
        ("/?text=%3Cimg%20src=x%3E", "No pool matches"),
        ("/pools/holder?log=%3Cimg%20src=x%3E", "Log of <img src=x>"),
        ("/pools/solvers?job=..", "Nothing has that name"),
        ("/pools/consumers?tenant=.", "Nothing has that name"),
    ],
)
def test_a_bad_address_is_answered_and_keeps_the_session(page, address, answer):
    page.go(address)
    page.shows(answer)
    page.shows("Live", ".pulse")


def test_tab_reaches_every_control_in_order(page):
    page.go("/pools/holder")
    page.shows(HOSTILE, ".hold")
    controls = "[...document.querySelectorAll('a, button, input, .plot')]"
    page.focus("a.brand")
    reached = {0}
    for _ in range((count := page.run(f"{controls}.length")) + 3):
        page.press("Tab")
        reached.add(page.run(f"{controls}.indexOf(document.activeElement)"))
    assert reached >= set(range(count))


def test_the_theme_follows_the_system_unless_one_is_chosen(page):
    def is_dark():
        colour = page.run("getComputedStyle(document.documentElement).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0]) < 128

    page.look(scheme="dark")
    until(is_dark)
    page.use("button", "Theme: auto")
    until(lambda: not is_dark())
    page.look(scheme="light")
    page.use("button", "Theme: light")
    page.reload()
    page.shows("Theme: dark")
    assert is_dark()
    page.use("button", "Theme: dark")
    until(lambda: not is_dark())


def test_every_view_fits_a_phone(page):
    page.look(width=360)
    for pool in ("", "holder", "api", "solvers", "consumers", "etl"):
        page.go(f"/pools/{pool}" if pool else "/")
        page.shows(pool or "Pools", "h1")
        assert page.run("document.documentElement.scrollWidth") <= 360, pool


def test_a_thousand_pools(own_site, browser):
    site = own_site
    woken = "{run: exec sleep 600, max_replicas: 1, rules: [{type: event, name: load, target: 1}]}"
    idle = "".join(f"  p{number:03}: *idle\n" for number in range(1, 999))
    site.write(f"pools:\n  p000: &idle {woken.replace('load', 'never')}\n{idle}  z: {woken}\n")
    site.up()
    site.client.event("load", 1)
    site.sign_in(browser)
    browser.shows("1,000 pools · 1 worker")
    assert browser.texts(NAMES) == ["z", *(f"p{number:03}" for number in range(49))]

    browser.use("button", "Next")
    browser.shows("51\N{EN DASH}100 of 1,000", "footer")
    assert browser.texts(NAMES)[0] == "p049"
    browser.press("/")
    browser.type("workers p99")
    until(lambda: browser.texts(NAMES) == [f"p99{digit}" for digit in range(9)])
    browser.use("a", "p995")
    browser.shows("p995", "h1")
    browser.use("a.brand")
    until(lambda: len(browser.texts(NAMES)) == 9)
