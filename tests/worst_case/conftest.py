from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_builtin.defenses.pgd_at import PgdAt
from sage_builtin.defenses.trades import Trades
from sage_builtin.tracks.worst_case import track
from sage_builtin.tracks.worst_case.battery import Battery
from sage_builtin.tracks.worst_case.sampling import sample

EPSILONS = [0.01, 0.1, 0.2, 0.3]
BRIEF = Battery(steps=8, restarts=3, queries=20, updates=25, draws=16)


@pytest.fixture(scope="session")
def make_world():
    """Rows of small whole numbers, as flows have, so that a perturbation can be read off them."""

    @cache
    def make(classes):
        random = np.random.default_rng(0)
        y = random.integers(classes, size=3000)
        counts = (
            0.9 * random.normal(size=(classes, 10))[y] + random.normal(size=(3000, 10))
        ).round()
        frame = pd.DataFrame(counts, columns=[f"n{i}" for i in range(10)])
        np.random.seed(0)
        torch.manual_seed(0)
        frame = frame.assign(proto=random.choice(["tcp", "udp"], 3000), label=[f"c{k}" for k in y])
        data = split(label(sb.Table(frame, "label", benign="c0")))
        model = sb.Model(hidden=[12, 8], epochs=10, batch_size=128, learning_rate=0.01)
        task = sb.Task(data.train, data.validation, data.classes, data.benign, data.space, model)
        rows = sample(data, None, "cpu")
        problem = track.prepare(rows, data, EPSILONS, task.baseline, [])

        def score(detector, battery=BRIEF, seed=0):
            torch.manual_seed(seed)
            return track.score(detector.eval(), rows, problem, battery).records

        hardened = {"pgd-at": PgdAt(steps=3).fit(task), "trades": Trades(steps=3).fit(task)}
        return SimpleNamespace(
            data=data,
            task=task,
            rows=rows,
            problem=problem,
            nets={"none": task.baseline} | hardened,
            battery=BRIEF,
            score=score,
            curve=lambda net: np.array([r["balanced_accuracy"] for r in score(net)[1:]]),
        )

    return make


@pytest.fixture(scope="session")
def world(make_world):
    return make_world(2)
