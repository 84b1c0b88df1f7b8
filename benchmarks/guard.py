"""A SAGE guard against XGBoost followed by torch, from raw UNSW-NB15 rows to classes.

The first run trains the paper's portfolio and selector into the cache, which takes minutes.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import sage_bench as sb
from benchmarks.common import show, timed
from sage_bench.engine.job import isolated
from sage_bench.engine.runner import Run
from sage_bench.guard.export import export
from sage_bench.guard.intake import Intake

SUITE = {
    "extend": "paper",
    "datasets": ["unsw-nb15"],
    "selectors": [{"use": "xgboost", "name": "sage", "strategy": "eoal", "budget": 0.5}],
    "tracks": {"transfer": {"test_eps": [0.2]}},
    "report": {},
}
SINGLE_ROWS = 500


def main() -> None:
    run = Run(SUITE)
    with tempfile.TemporaryDirectory() as name:
        run.execute(folder := Path(name), jobs=2)
        export(folder, "sage", folder / "sage.guard")
        guard = sb.Guard.load(folder / "sage.guard")
    (builder,) = run.plan.builders
    steps = builder.table, builder.split, builder.systems["sage"]
    data, split, detector = map(run.execution.value, steps)
    compare(guard, detector, data.table.frame.iloc[split.test.source.numpy()])


@torch.no_grad()
def compare(guard: sb.Guard, detector: Any, rows: pd.DataFrame) -> None:
    """The rival shares the guard's encoder, and calls XGBoost and one net with nothing between."""
    space, classes = guard.manifest.space, np.array(guard.classes)
    intake, booster = Intake(space, {}, raw=False), detector.router.model
    members = [detector.members[k] for k in detector.router.labels]

    def rival_row(row: dict[str, Any]) -> str:
        x = intake.row(row)["x"]
        chosen = booster.inplace_predict(x, predict_type="margin").argmax()
        return classes[members[chosen](torch.from_numpy(x)).argmax()]

    def rival_batch(frame: pd.DataFrame) -> np.ndarray:
        x = space.encode(frame)
        chosen = booster.inplace_predict(x, predict_type="margin").argmax(1)
        answers = np.zeros(len(x), int)
        for k in np.unique(chosen):
            answers[chosen == k] = members[k](torch.from_numpy(x[chosen == k])).argmax(1)
        return classes[answers]

    def each(ask: Callable[[dict[str, Any]], Any]) -> list[Any]:
        return [ask(row) for row in singles]

    singles = rows.sample(SINGLE_ROWS, random_state=0).to_dict("records")
    distinct = rows.drop_duplicates(guard.columns).sample(frac=1, random_state=0)
    cases = {
        "One row, as a dict": (singles, partial(each, rival_row), partial(each, guard.predict)),
        **{
            f"{len(frame):,} {kind}": (
                frame,
                partial(rival_batch, frame),
                partial(guard.predict, frame),
            )
            for kind, frame in {"test rows": rows, "distinct test rows, shuffled": distinct}.items()
        },
    }
    booster.set_param({"nthread": 1})
    table = []
    with isolated(0):
        for name, (given, *asks) in cases.items():
            theirs, ours = (timed(ask, seconds=3)[0] / len(given) * 1e6 for ask in asks)
            table.append([name, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}x"])
        expected = classes[sb.predict(detector, torch.from_numpy(space.encode(rows)))]
        agreed = (guard.predict(rows)["prediction"] == expected).sum()
        show(
            "A SAGE guard, in microseconds a raw row",
            ["Input", "XGBoost and torch", "Guard", "Speed-up"],
            table,
            f"They agree on {agreed:,} of {len(rows):,} test rows"
            f"{'; a member that adds noise answers some' * guard.card.random}.",
        )


if __name__ == "__main__":
    main()
