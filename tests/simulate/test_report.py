import re
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from ebbtide.cli import main
from ebbtide.simulate.report import plot
from ebbtide.simulate.report.plot import PlotLine, Timescale
from ebbtide.simulate.summary import percent

POOL = "pools: {api: {kind: service, run: x, concurrency: 1, min_replicas: 2, max_replicas: 2}}"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.texts = source, [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def report(tmp_path):
    def write(trace, *options, name="t.csv"):
        file, out = tmp_path / "ebbtide.yaml", tmp_path / "r.html"
        file.write_text(POOL)
        (tmp_path / name).write_text(trace)
        arguments = [file, "--trace", tmp_path / name, "--html", out, *options]
        result = CliRunner().invoke(main, ["simulate", *map(str, arguments)])
        assert result.exit_code == 0, result.output
        return Page(out.read_text())

    return write


def test_it_has_the_plots_the_comparison_and_the_cost(report):
    page = report("t,duration\n0,1\n179,1", "--compare", "knative", "--price", "300")
    plots = [attributes["aria-label"] for tag, attributes in page.tags if tag == "svg"]
    assert plots == ["Requests a second", "Workers", "Waits", "Workers", "Waits"]
    # Two workers for a twentieth of an hour.
    assert {"knative (model)", "30.00", "at 300 a worker-hour"} <= set(page.texts)


def test_it_loads_nothing_and_users_text_stays_text(report):
    name, column = "<img src=x>&amp;.csv", "<script>alert(1)</script>"
    page = report(f"t,{column}\n0,1\n", "--column", "duration=2", name=name)
    assert name in "".join(page.texts)
    assert column in "".join(page.texts)
    assert not {"script", "img", "link"} & {tag for tag, _ in page.tags}
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    assert not re.search(r"url\(|@import|https?:", page.source)


def test_its_size_does_not_follow_the_requests(report):
    page = report("t,count,duration\n0,10000,0.01\n60,10000,0.01")
    assert len(page.source) < 40_000


def test_values_are_drawn_where_the_axes_say():
    line = PlotLine("a", "line", 25, [0, 40, 40, 20])
    page = Page(plot.figure("t", [line], Timescale(100, 0, None), plot.linear(38)))
    assert ("path", {"class": "line", "d": "M0 400V400H600V0H1800V200H2400"}) in page.tags
    assert 'style="bottom:50.00%">20<' in page.source
    assert 'style="left:60.00%">1m<' in page.source


def test_dated_ticks_fall_on_round_times():
    ticks = list(Timescale(6 * 3600, 0, 22.5 * 3600).ticks())
    assert ticks[:3] == [(1800, "23:00"), (5400, "2 Jan"), (9000, "01:00")]


def test_a_miss_is_never_rounded_up_to_the_aim():
    assert [percent(share) for share in (0.98999, 0.99, 0.29)] == ["98.99%", "99.00%", "29.00%"]
