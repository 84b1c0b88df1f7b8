"""The boards as one web page that needs nothing from outside itself."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import jinja2

from sage_bench.leaderboard import tables
from sage_bench.leaderboard.boards import METRIC, Board
from sage_bench.report.blocks import Cell, Code, is_bold, plain
from sage_bench.report.stats import Estimate
from sage_bench.results import CEILING, CLEAN

WIDTH, HEIGHT = 860, 440
LEFT, RIGHT, TOP, BOTTOM = 52, WIDTH - 24, 16, HEIGHT - 44
LETTER, LINE, LONGEST = 6.4, 13, 28
"""A label's rough size in pixels, and its most characters."""

Box = tuple[float, float, float, float]


@dataclass
class Axis:
    """Percentages between round numbers, as pixels from `start` to `end`."""

    values: list[float]
    start: float
    end: float

    def __post_init__(self) -> None:
        low, high = min(self.values), max(self.values)
        step = next((step for step in (1, 2, 5) if high - low <= 8 * step), 10)
        low, high = max(0, low - step / 2), min(100, high + step / 2)
        self.ticks = [step * i for i in range(math.floor(low / step), math.ceil(high / step) + 1)]

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(1, max(0, share)) * (self.end - self.start), 1)


def render(boards: list[Board]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"plain": plain, "sort_key": _sort_key}
    templates.tests |= {"bold": is_bold, "code": lambda cell: isinstance(cell, Code)}
    return templates.get_template("index.html.jinja").render(
        boards=boards, tables=tables, chart=_chart, width=WIDTH, height=HEIGHT
    )


def _sort_key(cell: Cell) -> str:
    return repr(cell.mean) if isinstance(cell, Estimate) else ""


def _chart(board: Board) -> dict[str, Any] | None:
    """Clean against worst-case score, for each system that has both."""
    pairs = [(row, board.scores.of(row.name, METRIC, CLEAN), row.score) for row in board.rows]
    scored = [(row, clean, worst) for row, clean, worst in pairs if clean and worst]
    if not scored:
        return None
    ceiling = [row.score.mean for row in board.rows if row.name == CEILING and row.score]
    x = Axis([clean.mean for _, clean, _ in scored], LEFT, RIGHT)
    y = Axis([*(worst.mean for _, _, worst in scored), *ceiling], BOTTOM, TOP)
    centres = [(x(clean.mean), y(worst.mean)) for _, clean, worst in scored]
    taken = [(cx - 5, cy - 5, cx + 5, cy + 5) for cx, cy in centres]
    taken += [(LEFT, y(level) - 1, RIGHT, y(level) + 1) for level in ceiling]
    points = []
    for (row, clean, worst), centre in zip(scored, centres, strict=True):
        name, margin = plain(row.name), worst.margin or 0
        label = name if len(name) <= LONGEST else f"{name[: LONGEST - 1]}…"
        taken.append(box := _free_place(*centre, LETTER * len(label), taken))
        point = {"row": row, "clean": clean, "x": centre[0], "y": centre[1], "label": label}
        points.append(
            point | {"box": box, "span": (y(worst.mean - margin), y(worst.mean + margin))}
        )
    return {"x": x, "y": y, "points": points, "ceiling": ceiling}


def _free_place(x: float, y: float, width: float, taken: list[Box]) -> Box:
    """The box nearest to a point that stays inside the plot and covers nothing, if there is one."""
    shifts = product((8, 30, 70, 130), (1, -1), range(-10, 11))
    boxes = [
        (left := round(x + gap if side > 0 else x - gap - width, 1), top, left + width, top + LINE)
        for gap, side, lines in sorted(shifts, key=lambda s: math.hypot(s[0], s[2] * LINE))
        for top in [round(y + (lines - 0.5) * LINE, 1)]
    ]

    def is_free(a: Box) -> bool:
        inside = a[0] >= LEFT and a[1] >= 0 and a[2] <= WIDTH and a[3] <= BOTTOM
        return inside and not any(
            a[0] < b[2] and b[0] < a[2] and a[1] < b[3] - 0.5 and b[1] < a[3] - 0.5 for b in taken
        )

    return next(filter(is_free, boxes), boxes[0])
