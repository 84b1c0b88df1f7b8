"""Blocks as files: one Markdown page, its figures, and each table as CSV and LaTeX."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from sage_bench.data.spreadsheet import write_csv
from sage_bench.report import latex, plots
from sage_bench.report.blocks import (
    Block,
    Cell,
    Code,
    Heading,
    Table,
    Text,
    is_bold,
    parts,
    plain,
)
from sage_bench.report.stats import Estimate

MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
LIST_MARK = re.compile(r"^\s*(\d+(?=[.)](?: |$))|(?=[-+=]))")


def write(blocks: Iterable[Block], page: Path) -> None:
    """Write `page`, with the folders `tables` and `figures` beside it."""
    taken: set[Path] = set()

    def place(folder: str, name: str) -> Path:
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:100].strip("-") or folder
        while (path := page.parent / folder / stem) in taken:
            stem += "-2"
        taken.add(path)
        path.parent.mkdir(exist_ok=True)
        return path

    paragraphs: list[str] = []
    for block in blocks:
        if isinstance(block, Heading):
            paragraphs.append(f"{'#' * block.level} {markdown(block.text)}")
        elif isinstance(block, Text):
            text = "- " * block.bullet + _paragraph(*parts(block))
            if block.bullet and paragraphs and paragraphs[-1].startswith("- "):
                text = f"{paragraphs.pop()}\n{text}"
            paragraphs.append(text)
        elif isinstance(block, Table):
            path = place("tables", block.name)
            write_csv(_frame(block), path.with_suffix(".csv"))
            path.with_suffix(".tex").write_text(latex.table(block), encoding="utf-8")
            paragraphs += [f"### {markdown(block.title)}", _markdown_table(block)]
            paragraphs.append(_paragraph(block.note))
        elif block.panels:
            path = place("figures", block.name).with_suffix(".png")
            plots.save(block, path)
            title = markdown(block.title)
            paragraphs += [f"### {title}", f"![{title}](figures/{path.name})"]
            paragraphs.append(_paragraph(block.note))
    page.write_text("\n\n".join(filter(None, paragraphs)) + "\n", encoding="utf-8")


def markdown(cell: Cell) -> str:
    text = plain(cell)
    if isinstance(cell, Code) and not set(text) & set("`|<"):
        return f"`{text}`"
    text = MARKUP.sub(r"\\\g<0>", html.escape(text, quote=False)).replace(" &lt; ", " < ")
    return f"**{text.strip()}**" if is_bold(cell) else text


def _paragraph(*texts: str) -> str:
    return LIST_MARK.sub(r"\1\\", "".join(map(markdown, texts)).strip())


def _markdown_table(table: Table) -> str:
    rule = ["---:" if table.is_numeric(i) else "---" for i in range(len(table.columns))]
    head, *body = ([markdown(cell) for cell in row] for row in [table.columns, *table.rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *body])


def _frame(table: Table) -> pd.DataFrame:
    """Numbers stay numbers: an interval's half-width has a column of its own, as its ends have."""
    columns: list[tuple[str, list[Any]]] = []
    for i, title in enumerate(table.columns):
        cells = [row[i] for row in table.rows]
        columns.append((title, [round(c.mean, 6) if isinstance(c, Estimate) else c for c in cells]))
        margins = [c.margin if isinstance(c, Estimate) else None for c in cells]
        if any(margin is not None for margin in margins):
            columns.append((f"{title} ci95", [m and round(m, 6) for m in margins]))
        ends = [c.interval if isinstance(c, Estimate) else None for c in cells]
        for k, end in enumerate(["low", "high"] * any(ends)):
            columns.append((f"{title} {end}", [e and round(e[k], 6) for e in ends]))
    titles, values = zip(*columns, strict=True)
    return pd.DataFrame(list(zip(*values, strict=True)), columns=list(titles), dtype=object)
