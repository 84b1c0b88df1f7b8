"""Where the points and names of a plot of clean against worst-case score go, in pixels.

A report draws this with matplotlib, and the leaderboard's page as SVG.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product

from sage_bench.report.blocks import plain
from sage_bench.report.scores import RANKING, Scores
from sage_bench.report.stats import Estimate
from sage_bench.results import CEILING, CLEAN, WORST

WIDTH, HEIGHT = 960, 640
LEFT, RIGHT, TOP, BOTTOM = 52, WIDTH - 24, 20, HEIGHT - 44
LETTER, LINE, LONGEST = 7, 14, 28
"""A label's rough size, and its most characters."""
SHIFTS = sorted(
    product((8, -8, 24, -24, 60, -60, 130, -130), range(-12 * LINE, 13 * LINE, LINE)),
    key=lambda shift: math.hypot(*shift),
)
"""From a point to the near end of its label, nearest first."""

Box = tuple[float, float, float, float]


class Axis:
    """Percentages between round numbers, as pixels from `start` to `end`."""

    def __init__(self, values: list[float], start: float, end: float):
        from matplotlib.ticker import MaxNLocator

        low, high = max(0, min(values) - 0.5), min(100, max(values) + 0.5)
        self.ticks = MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(low, high)
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(1, max(0, share)) * (self.end - self.start), 1)


@dataclass
class Point:
    name: str
    clean: Estimate
    worst: Estimate
    x: float
    y: float
    span: tuple[float, float]
    """The ends of the worst case's interval."""
    shift: tuple[int, int] = SHIFTS[0]

    @property
    def label(self) -> str:
        name = plain(self.name)
        return name if len(name) <= LONGEST else f"{name[: LONGEST - 1]}…"


@dataclass
class Layout:
    x: Axis
    y: Axis
    points: list[Point]
    ceiling: float | None


def layout(scores: Scores, systems: list[str]) -> Layout | None:
    """Of the systems that have both scores, if any has."""
    both = ((s, scores.of(s, RANKING, CLEAN), scores.of(s, RANKING, WORST)) for s in systems)
    scored = [(name, clean, worst) for name, clean, worst in both if clean and worst]
    if not scored:
        return None
    ceiling = scores.of(CEILING, RANKING, WORST)
    x = Axis([clean.mean for _, clean, _ in scored], LEFT, RIGHT)
    y = Axis([s.mean for s in [*(worst for *_, worst in scored), ceiling] if s], BOTTOM, TOP)
    points = []
    for name, clean, worst in scored:
        span = y(worst.mean - (worst.margin or 0)), y(worst.mean + (worst.margin or 0))
        points.append(Point(name, clean, worst, x(clean.mean), y(worst.mean), span))
    level = y(ceiling.mean) if ceiling else None
    _place_labels(points, [(LEFT, level - 1, RIGHT, level + 1)] if level else [])
    return Layout(x, y, points, level)


def _place_labels(points: list[Point], taken: list[Box]) -> None:
    """Every label tries the nearest places before any tries a further one. None covers another."""
    taken += [(p.x - 5, p.y - 5, p.x + 5, p.y + 5) for p in points]
    waiting = list(points)
    for across, down in SHIFTS:
        for point in list(waiting):
            width, middle = LETTER * len(point.label), point.y + down
            left = point.x + across - width * (across < 0)
            box = (left, middle - LINE / 2, left + width, middle + LINE / 2)
            inside = box[0] >= LEFT and box[1] >= 0 and box[2] <= WIDTH and box[3] <= BOTTOM
            if inside and not any(_overlap(box, other) for other in taken):
                point.shift = across, down
                taken.append(box)
                waiting.remove(point)


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] - 0.5 and b[1] < a[3] - 0.5
