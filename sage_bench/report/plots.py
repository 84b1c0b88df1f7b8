"""One look for every figure. Series differ in marker as well as in colour."""

from __future__ import annotations

import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sage_bench.report import trade
from sage_bench.report.blocks import Figure, plain
from sage_bench.report.stats import Estimate
from sage_bench.results import CEILING, ORACLE, UNDEFENDED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288")
"""Okabe and Ito's palette for colour-blind readers, with Tol's indigo in place of its yellow."""
MARKERS = "os^DvP<X>hp"
FIXED: dict[str, dict[str, Any]] = {
    ORACLE: {"color": "black", "marker": "*", "linestyle": "--"},
    CEILING: {"color": "black", "marker": "*", "linestyle": "--"},
    UNDEFENDED: {"color": "#777777", "marker": "x"},
}
LOOK: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#E4E4E4",
    "lines.markersize": 5,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
}
LEGEND: Any = "outside lower center"
DPI = 120

Series = Mapping[str, Sequence[Estimate | None]]
"""For each name in the legend, a score at each x."""


def style(name: str, names: Sequence[str]) -> dict[str, Any]:
    """Keywords for `Axes.plot`. A series has the look of its place among `names`."""
    index = names.index(name) if name in names else len(names)
    own = {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
    return FIXED.get(name, own) | {"label": f" {plain(name)}"}  # a leading _ would hide it


def line(axes: Axes, x: Any, scores: Sequence[Estimate | None], **look: Any) -> None:
    """One series, with its intervals. A missing score leaves a gap."""
    y = np.array([math.nan if s is None else s.mean for s in scores])
    margin = np.array([(s and s.margin) or math.nan for s in scores])
    if not np.isnan(y).all():
        axes.plot(x, y, **look)
    if not np.isnan(margin).all():
        low, high = np.clip([y - margin, y + margin], 0, 100)
        axes.vlines(x, low, high, color=look["color"], linewidth=0.8, alpha=0.7)


def dots(
    axes: Axes, groups: Sequence[str], series: Series, names: Sequence[str], ylabel: str
) -> None:
    """Percentages side by side within named groups."""
    centres = np.arange(len(groups))
    for index, (name, scores) in enumerate(series.items()):
        offset = 0.8 * ((index + 0.5) / len(series) - 0.5)
        line(axes, centres + offset, scores, **style(name, names) | {"linestyle": "none"})
    for centre in centres[1::2]:
        axes.axvspan(centre - 0.5, centre + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    width = max(8, int(12 * axes.figure.bbox.width / DPI / len(groups)))
    axes.set_xticks(centres, [textwrap.fill(plain(group), width) for group in groups])
    axes.tick_params(axis="x", length=0)
    axes.locator_params(axis="y", nbins=5)
    axes.set(xlim=(-0.5, len(groups) - 0.5), ylabel=ylabel)


def scatter(axes: Axes, layout: trade.Layout, names: Sequence[str]) -> None:
    """Clean against worst-case score. Each point has its name beside it, and there is no legend."""
    for p in layout.points:
        look: dict[str, Any] = style(p.name, names) | {"label": None}
        x, y = p.x + p.shift[0], p.y + p.shift[1]
        axes.plot([p.x, x], [p.y, y], color="#999999", linewidth=0.5)
        axes.vlines(p.x, *p.span, color=look["color"], linewidth=0.8, alpha=0.5)
        axes.plot(p.x, p.y, **look, zorder=3)
        axes.text(x, y, p.label, ha="left" if x > p.x else "right", va="center", size=8)
    if layout.ceiling:
        axes.axhline(layout.ceiling, color="black", linestyle="--", linewidth=1)
        axes.text(trade.LEFT + 6, layout.ceiling - 5, CEILING, size=8)
    for drawn, axis in (axes.xaxis, layout.x), (axes.yaxis, layout.y):
        drawn.set_ticks([*map(axis, axis.ticks)], [f"{tick:g}" for tick in axis.ticks])
    axes.set(xlim=(trade.LEFT, trade.RIGHT), ylim=(trade.BOTTOM, trade.TOP))
    axes.set(xlabel="clean balanced accuracy (%)", ylabel="worst-case balanced accuracy (%)")


def save(figure: Figure, path: Path) -> None:
    import matplotlib.figure
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    across = min(figure.across, len(figure.panels))
    down = math.ceil(len(figure.panels) / across)
    with matplotlib.rc_context(LOOK), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a name in a script that the font lacks
        width, height = max(7, across * figure.size[0]), down * figure.size[1] + 0.5
        canvas = matplotlib.figure.Figure((width, height), DPI, layout="constrained")
        legend: dict[str, Any] = {}
        for place, (title, draw) in enumerate(figure.panels.items(), 1):
            axes = canvas.add_subplot(down, across, place, title=plain(title))
            draw(axes)
            handles, names = axes.get_legend_handles_labels()
            legend |= dict(zip(names, handles, strict=True))
        if legend:
            fit = max(1, int(width / (0.6 + 0.07 * max(map(len, legend)))))
            columns = math.ceil(len(legend) / math.ceil(len(legend) / fit))
            canvas.legend(legend.values(), legend, loc=LEGEND, ncols=columns)
        FigureCanvasAgg(canvas).print_png(path)  # savefig would draw twice
