"""`certified` beside the paper's defenses on three datasets with many classes.

Besides UNSW-NB15, `$SAGE_BENCH_DATA/other/` must hold the two files named here.
"""

import os
from pathlib import Path

import pandas as pd

import sage_bench as sb
from benchmarks import common

PAPER = [
    *("pgd-at", "interpolated-at", "trades", "free-at", "gaussian-augmentation", "rgan"),
    *("distillation", "rslad", "feature-squeezing", "gaussian-noise"),
]


def suite(other: Path) -> dict:
    kdd = {
        "path": str(other / "KDDTrain+_20Percent.txt"),
        "columns": [*(f"feature {i}" for i in range(41)), "label", "difficulty"],
    }
    cic = {"path": str(other / "cic_ids2017_multiclass.csv.gz")}
    return {
        "datasets": [
            {"use": "unsw-nb15", "target": "many-class"},
            {"use": "table", "name": "nsl-kdd", "label": "label"} | kdd,
            {"use": "table", "name": "cic-ids2017", "label": "Label"} | cic,
        ],
        "defenses": [
            "certified",
            {"use": "trades", "name": "trades, balance = 1", "balance": 1},
            *PAPER,
        ],
        "tracks": {"worst-case": {"max_rows": 1000}},
    }


def main() -> None:
    results = sb.run(suite(Path(os.environ["SAGE_BENCH_DATA"]).absolute() / "other"), jobs=2)
    worst = results.frame().query("attack == 'worst'")
    scores = 100 * worst.pivot_table("balanced_accuracy", "system", "dataset", sort=False)
    scores["mean"] = scores.mean(axis=1)
    timings = pd.DataFrame(timing.model_dump() for timing in results.timings)
    scores["training, s"] = timings.query("stage == 'train'").groupby("name").seconds.sum()
    common.show(
        "Worst-case balanced accuracy with many classes",
        ["System", *scores],
        scores.sort_values("mean", ascending=False).round(1).fillna("").itertuples(),
        "The mean over four epsilons, on 1,000 test rows of one seed.",
    )
