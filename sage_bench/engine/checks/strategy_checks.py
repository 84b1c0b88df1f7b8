"""Checks of a strategy, through the counter that runs use."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sage_bench.contracts import Strategy
from sage_bench.engine.checks.trial import Trial, expect, problem
from sage_bench.engine.job import isolated
from sage_bench.evaluation.outcomes import Labeller, Pool, spend
from sage_bench.evaluation.selection import SelectorRows


def _choose(trial: Trial, examples: SelectorRows, budget: int = 40) -> Tensor:
    strategy = trial.method.model_copy(deep=True)
    assert isinstance(strategy, Strategy)
    with isolated(0):
        return spend(strategy, examples.x.clone(), examples.outcomes, budget)[0]


def budget_respected(trial: Trial) -> None:
    examples = problem().examples
    for budget in (7, len(examples.x)):
        _choose(trial, examples, budget)


def one_row(trial: Trial) -> None:
    _choose(trial, problem().examples, 1)


def two_classes(trial: Trial) -> None:
    _choose(trial, problem(2).examples)


def many_classes(trial: Trial) -> None:
    _choose(trial, problem(7).examples)


def one_label(trial: Trial) -> None:
    """All members agree, so every row has the same best member."""
    examples = problem().examples
    agreed = torch.zeros_like(examples.outcomes.predictions)
    _choose(trial, SelectorRows(examples.x, replace(examples.outcomes, predictions=agreed)))


def same_seed(trial: Trial) -> None:
    expect(
        torch.equal(_choose(trial, problem().examples), _choose(trial, problem().examples)),
        "Two runs with one seed differ. Draw from the global generators, which the harness seeds.",
    )


def inputs_unchanged(trial: Trial) -> None:
    examples = problem().examples
    outcomes = examples.outcomes
    pool = Pool(examples.x.numpy().copy(), len(outcomes.members), outcomes.attack.numpy())
    trial.call("choose", pool, Labeller(outcomes, len(pool)), 40)
    expect(np.array_equal(pool.x, examples.x), "choose changed pool.x. Work on a copy.")


CHECKS = [
    budget_respected,
    one_row,
    two_classes,
    many_classes,
    one_label,
    same_seed,
    inputs_unchanged,
]
