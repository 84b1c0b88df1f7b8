"""Views of `results.json`."""

from pathlib import Path

import pandas as pd
from rich.console import Console

from sage_bench.results import Results


def _means(results: Results) -> pd.DataFrame:
    frame = results.frame()
    return frame.pivot_table("macro_f1", ["dataset", "track", "system"], "attack", sort=False)


def show(results: Results, console: Console) -> None:
    console.print((100 * _means(results)).round(1).to_string(), markup=False, soft_wrap=True)


def write(results: Results, folder: Path) -> None:
    (folder / "report.md").write_text(f"```\n{_means(results).to_string()}\n```\n")
