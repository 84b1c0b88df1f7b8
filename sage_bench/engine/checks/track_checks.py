"""Checks of a track, which is run on a small table with stated constraints."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sage_bench.contracts import Dataset
from sage_bench.data.table import Table
from sage_bench.engine.checks.trial import ROWS, Trial, blob_table, expect
from sage_bench.engine.collect import collect
from sage_bench.engine.runner import Run
from sage_bench.results import Results
from sage_bench.threats.constraints.declaration import Constraints, Control

SETTINGS = {"hidden": [8], "epochs": 2}


class Blobs(Dataset):
    classes: int = 3

    def load(self, folder: Path) -> Table:
        table = blob_table(self.classes, ROWS).table
        table.constraints = Constraints(controlled={"n0": Control(budget=[0.5, 1])})
        return table


def _run(trial: Trial, classes: int = 3) -> Results:
    tracks: Any = {type(trial.method): trial.method.model_dump(mode="json")}
    suite = {"datasets": [Blobs(classes=classes)], "model": SETTINGS, "tracks": tracks}
    with TemporaryDirectory() as folder:
        run = Run(suite, cache_dir=folder)
        run.execution.run(run.wanted)  # in this process, which has the track's code
        results = collect(run.plan, run.execution, run.plan.tracks, "")[0]
    for failure in results.failures:
        expect(False, f"The step {failure.name!r} failed: {failure.error}")
    return results


def shapes(trial: Trial, classes: int = 3) -> None:
    results = _run(trial, classes)
    (about,) = results.tracks.values()
    expect(
        any(getattr(record, about.metric, None) is not None for record in results.records),
        f"No record has the track's metric, {about.metric!r}. Yield a step that gives a Finding.",
    )


def two_classes(trial: Trial) -> None:
    shapes(trial, 2)


def same_seed(trial: Trial) -> None:
    expect(
        _run(trial).records == _run(trial).records,
        "Two runs with one seed differ. Draw from the global generators, which the harness seeds.",
    )


CHECKS = [shapes, two_classes, same_seed]
