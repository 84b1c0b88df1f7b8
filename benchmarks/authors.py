"""Why `suites/paper-authors.toml` differs from the paper's Table II on UNSW-NB15.

Each row adds one thing that the authors' notebooks do, or may do, and that we do not ship.
"""

from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from torch import Tensor, nn

import sage_bench as sb
from benchmarks import common
from sage_bench.engine.suite import load
from sage_bench.plugins.registry import Registry
from sage_builtin.datasets.unsw_nb15 import UnswNb15

ROWS = 3000
SYSTEMS = ["oracle", "sage", "nearest", "best-static", "random", "none"]
CLAMPED = {"pgd-at", "interpolated-at", "trades", "free-at", "rslad"}


class UnitThreat(sb.Threat):
    def box(self, x: Tensor) -> sb.Box:
        return sb.Box(*(edge.clamp(0, 1) for edge in super().box(x)))


def converted(source: Any, cls: type) -> Any:
    return cls(*(getattr(source, field.name) for field in fields(source)))


class UnitTask(sb.Task):
    def threat(self, eps: float) -> sb.Threat:
        return converted(super().threat(eps), UnitThreat)


class Clamped(sb.Defense):
    """Another defense, whose adversarial training rows are clamped to [0, 1] as images are."""

    defense: str
    settings: dict[str, Any]

    def fit(self, task: sb.Task) -> nn.Module:
        cls = Registry().methods["defenses"][self.defense].cls
        return cls(**self.settings).fit(converted(task, UnitTask))


class ScaledOneHot(UnswNb15):
    """UNSW-NB15 with its common categories as 0/1 numbers, which are then standardised too."""

    def load(self, folder: Path) -> sb.Table:
        table = super().load(folder.with_name("unsw-nb15"))
        text = table.frame[["proto", "service", "state"]]
        marks = pd.get_dummies(text, dtype=float)
        frame = table.frame.drop(columns=list(text)).join(marks.loc[:, marks.sum() >= 100])
        return replace(table, frame=frame, constraints=None)

    def files(self, folder: Path) -> list[Path]:
        return super().files(folder.with_name("unsw-nb15"))


def clamped(entry: dict[str, Any]) -> dict[str, Any]:
    if entry["use"] not in CLAMPED:
        return entry
    settings = {key: value for key, value in entry.items() if key not in ("name", "use")}
    return {"use": Clamped(defense=entry["use"], settings=settings), "name": entry["name"]}


def main() -> None:
    suite = load("paper-authors", Registry(), ["unsw-nb15"]).dump() | {"report": {}}
    suite["tracks"]["published"]["max_rows"] = ROWS
    suite["selectors"] = [entry | {"per_dataset": {}} for entry in suite["selectors"]]
    long_steps = [a | {"overshoot": 9.0} if a["use"] == "deepfool" else a for a in suite["attacks"]]
    changes = {
        "as shipped": {},
        "+ DeepFool's steps ten times too long": {"attacks": long_steps},
        "+ training rows clamped to [0, 1]": {"defenses": [*map(clamped, suite["defenses"])]},
        "+ one-hot columns standardised": {"datasets": [ScaledOneHot]},
    }
    lines, cache = [], TemporaryDirectory()
    for title, change in changes.items():
        suite |= change
        records = sb.run(suite, cache_dir=cache.name).frame().query("attack != 'clean'")
        records["score"] = 100 * records.eq5.fillna(records.macro_f1)
        table = records.pivot_table("score", "attack", "system")[SYSTEMS]
        print(title, table.round(1), sep="\n", flush=True)
        lines.append([title, *table.mean().round(1)])
    note = f"One seed, {ROWS:,} source rows; Eq. 5 for selectors, as in the paper."
    common.show("The authors' settings", ["", *SYSTEMS], lines, note)
