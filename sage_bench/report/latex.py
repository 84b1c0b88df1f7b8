"""A table for LaTeX, which pdfLaTeX sets as it stands and which never runs off the page."""

from __future__ import annotations

import re

from sage_bench.report.blocks import Cell, Table, is_bold, plain
from sage_bench.report.stats import Estimate

ESCAPES = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
)
LIGATURE = re.compile(r"([-',])(?=\1)")
UNSETTABLE = re.compile("[^ -\u017e\u2013]|[«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų]")
"""Characters at which pdfLaTeX stops, with its default fonts."""
LONGEST = 40
"""A column with longer text is folded, between its words."""


def table(block: Table) -> str:
    head, *body = (" & ".join(map(_cell, row)) + r" \\" for row in [block.columns, *block.rows])
    sides = "".join(_side(block, i) for i in range(len(block.columns)))
    caption = _cell(f"{block.title}. {block.note}".strip())
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{caption}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\resizebox*{!}{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{%",
        rf"\begin{{tabular}}{{{sides}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _side(block: Table, column: int) -> str:
    if block.is_numeric(column):
        return "r"
    texts = [plain(row[column]) for row in block.rows]
    line, word = (max(map(len, parts), default=0) for parts in (texts, " ".join(texts).split()))
    return "p{24em}" if line > LONGEST >= word else "l"


def _cell(cell: Cell) -> str:
    text = UNSETTABLE.sub(lambda found: f"(U+{ord(found[0]):04X})", plain(cell))
    text = LIGATURE.sub(r"\1{}", text.translate(ESCAPES))
    text = (
        text.replace("-", "$-$").replace("\N{EN DASH}", "--")
        if isinstance(cell, Estimate)
        else text
    )
    return rf"\textbf{{{text}}}" if is_bold(cell) else text
