"""Checks of a strategy, through the counter that runs use."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sage_bench.authoring.trial import Trial, expect, problem
from sage_bench.contracts import Strategy
from sage_bench.engine.job import isolated
from sage_bench.outcomes import Labeller, Pool, spend
from sage_bench.tracks.selection import Lessons


def _choose(trial: Trial, lessons: Lessons, budget: int = 40) -> Tensor:
    strategy = trial.method.model_copy(deep=True)
    assert isinstance(strategy, Strategy)
    with isolated(0):
        return spend(strategy, lessons.x.clone(), lessons.outcomes, budget)[0]


def budget_respected(trial: Trial) -> None:
    lessons = problem().lessons
    for budget in (7, len(lessons.x)):
        _choose(trial, lessons, budget)


def one_row(trial: Trial) -> None:
    _choose(trial, problem().lessons, 1)


def two_classes(trial: Trial) -> None:
    _choose(trial, problem(2).lessons)


def many_classes(trial: Trial) -> None:
    _choose(trial, problem(7).lessons)


def one_label(trial: Trial) -> None:
    """All members agree, so every row has the same best member."""
    lessons = problem().lessons
    agreed = torch.zeros_like(lessons.outcomes.predictions)
    _choose(trial, Lessons(lessons.x, replace(lessons.outcomes, predictions=agreed)))


def same_seed(trial: Trial) -> None:
    expect(
        torch.equal(_choose(trial, problem().lessons), _choose(trial, problem().lessons)),
        "Two runs with one seed differ. Draw from the global generators, which the harness seeds.",
    )


def inputs_unchanged(trial: Trial) -> None:
    lessons = problem().lessons
    outcomes = lessons.outcomes
    pool = Pool(lessons.x.numpy().copy(), len(outcomes.members), outcomes.attack.numpy())
    trial.call("choose", pool, Labeller(outcomes, len(pool)), 40)
    expect(np.array_equal(pool.x, lessons.x), "choose changed pool.x. Work on a copy.")


CHECKS = [
    budget_respected,
    one_row,
    two_classes,
    many_classes,
    one_label,
    same_seed,
    inputs_unchanged,
]
