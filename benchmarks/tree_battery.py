"""How near the battery comes to the proof on trees, and what reading their structure adds."""

import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.common import seed, show, task, unsw
from sage_builtin.defenses.forest import Forest
from sage_builtin.defenses.gradient_boosting import GradientBoosting
from sage_builtin.tracks.worst_case.battery import Battery
from sage_builtin.tracks.worst_case.track import prepare, run_battery

ROWS = 500
TRAINING_ROWS = 30_000
EPSILONS = [0.001, 0.01, 0.1]


class Sealed(torch.nn.Module):
    """Shows the harness its scores, and not its trees."""

    def __init__(self, detector: torch.nn.Module):
        super().__init__()
        self.ask = detector.forward

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.ask(x)


def main() -> None:
    torch.set_num_threads(1)
    lines = []
    for many in False, True:
        data = unsw(many)
        data = replace(data, train=data.train[:: 1 + len(data.train) // TRAINING_ROWS])
        given = task(data, epochs=5)
        rows = data.test[torch.randperm(len(data.test))[:ROWS]]
        problem = prepare(rows, data, EPSILONS, given.baseline, [])
        for name, defense in {"gradient-boosting": GradientBoosting(), "forest": Forest()}.items():
            seed()
            trees, clock, searches = defense.fit(given), [time.process_time()], []
            for detector in trees, Sealed(trees):
                searches.append(run_battery(detector, problem, Battery()))
                clock.append(time.process_time())
            shares = [searches[0].proven, *(search.error == 0 for search in searches)]
            cells = [", ".join(f"{100 * s:.1f}" for s in of.float().mean(1)) for of in shares]
            seconds = ", ".join(f"{s:.1f}" for s in np.diff(clock))
            lines.append([name, len(data.classes), *cells, seconds])
    columns = ["Defense", "Classes", "Proven", "Battery", "With its trees hidden", "CPU seconds"]
    note = f"Accuracy in % of {ROWS} UNSW-NB15 test rows, at the epsilons {EPSILONS}."
    show("The battery on trees", columns, lines, note)
