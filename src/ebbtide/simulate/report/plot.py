"""A plot over time. The lines are SVG that stretches, and the labels are HTML that does not."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape
from itertools import groupby

from ebbtide.support.text import duration

_WIDTH, _HEIGHT = 2400, 400
_TIME_STEPS = (
    *(0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(86400 * days for days in (1, 2, 7, 14, 28, 56, 112, 364)),
)
_MOST_TICKS = 8


@dataclass(frozen=True, slots=True)
class PlotLine:
    label: str
    style: str
    """Classes of the style sheet. With `area` it is filled."""
    period: float
    values: Sequence[float | None]
    """A value for each period from the start. None is drawn as 0."""


@dataclass(frozen=True, slots=True)
class Timescale:
    seconds: float
    warmup: float
    start: float | None
    """The start in seconds since 1970, or None if the trace has no dates."""

    def ticks(self) -> Iterator[tuple[float, str]]:
        steps = (step for step in _TIME_STEPS if self.seconds / step <= _MOST_TICKS)
        step, origin = next(steps, _TIME_STEPS[-1]), self.start or 0.0
        for count in range(math.ceil(origin / step), int((origin + self.seconds) / step) + 1):
            yield count * step - origin, self._label(count * step, step)

    def _label(self, time: float, step: float) -> str:
        if self.start is None:
            return duration(time) if time else "0"
        moment = datetime.fromtimestamp(time, UTC)
        if step < 60:
            return f"{moment:%H:%M:%S}" if step >= 1 else f"{moment:%S.%f}"[:-3]
        return f"{moment:%H:%M}" if time % 86400 else f"{moment.day} {moment:%b}"


@dataclass(frozen=True, slots=True)
class ValueAxis:
    ticks: Sequence[tuple[float, str]]
    height: Callable[[float], float]
    """Maps a value to its height, from 0 at the bottom to 1 at the top."""


def linear(most: float) -> ValueAxis:
    most = max(most, 1e-6)
    size = 10 ** math.floor(math.log10(most / 4))
    step = next(size * each for each in (1, 2, 5, 10) if most / (size * each) <= 4)
    count = math.ceil(most / step)
    ticks = [(n * step, f"{n * step:,.10g}") for n in range(count + 1)]
    return ValueAxis(ticks, lambda value: value / (count * step))


def waits(bound: float, most: float) -> ValueAxis:
    """Makes an axis that is logarithmic above a tenth of the bound, since waits vary widely."""
    unit = max(bound, 0.01) / 10
    top = math.log1p(max(most, 20 * unit) / unit)

    def height(value: float) -> float:
        return math.log1p(value / unit) / top

    ticks = [(0.0, "0")]
    for value in (0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400):
        if height(ticks[-1][0]) + 0.11 <= height(value) <= 1:
            ticks.append((value, duration(value)))
    return ValueAxis(ticks, height)


def figure(title: str, lines: Sequence[PlotLine], time: Timescale, scale: ValueAxis) -> str:
    def across(seconds: float) -> float:
        return min(seconds / time.seconds, 1.0)

    legend = "".join(f'<span class="key {n.style}">{escape(n.label)}</span>' for n in lines)
    grid = "".join(f"M0 {_y(scale, value)}H{_WIDTH}" for value, _ in scale.ticks)
    shapes = [f'<path class="grid" d="{grid}"/>']
    shapes += [f'<path class="{n.style}" d="{_path(n, across, scale)}"/>' for n in lines]
    labels = [
        f'<span class="y" style="bottom:{scale.height(value):.2%}">{text}</span>'
        for value, text in scale.ticks
    ]
    labels += [
        f'<span class="x" style="left:{across(at):.2%}">{text}</span>' for at, text in time.ticks()
    ]
    if time.warmup:
        labels.append(f'<span class="warmup" style="width:{across(time.warmup):.2%}"></span>')
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
        f'<div class="plot"><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" '
        f'role="img" aria-label="{escape(title)}">{"".join(shapes)}</svg>{"".join(labels)}</div>'
        "</figure>"
    )


def _y(scale: ValueAxis, value: float) -> int:
    return round(_HEIGHT * (1 - scale.height(value)))


def _path(line: PlotLine, across: Callable[[float], float], scale: ValueAxis) -> str:
    """Draws the line as steps, since each value holds for a whole period."""
    filled = "area" in line.style.split()
    heights = [_y(scale, value or 0.0) for value in line.values]
    parts, done = [f"M0 {_HEIGHT if filled else heights[0]}"], 0
    for y, run in groupby(heights):
        done += len(list(run))
        parts.append(f"V{y}H{round(_WIDTH * across(done * line.period))}")
    return "".join(parts) + f"V{_HEIGHT}Z" * filled
