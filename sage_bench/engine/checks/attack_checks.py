"""Checks of an attack's own proposals, before the harness holds them to the threat."""

from dataclasses import replace

import torch
from torch import Tensor

from sage_bench.engine.checks.trial import Problem, Trial, expect, problem
from sage_bench.models.trees.ensemble import TreeEnsemble


def _perturb(trial: Trial, on: Problem, rows: slice = slice(None), seed: int = 0) -> Tensor:
    x, y = on.rows.x[rows], on.rows.y[rows]
    proposed = trial.call("perturb", on.baseline, x, y, on.threat, seed=seed)
    expect(
        isinstance(proposed, Tensor) and proposed.shape == x.shape,
        f"Return a tensor with the shape of x, here {tuple(x.shape)}.",
    )
    return proposed.detach()


def shapes(trial: Trial) -> None:
    _perturb(trial, problem())


def two_classes(trial: Trial) -> None:
    _perturb(trial, problem(2))


def many_classes(trial: Trial) -> None:
    _perturb(trial, problem(7))


def finite_output(trial: Trial) -> None:
    on = problem()
    expect(_perturb(trial, on).isfinite().all(), "The rows hold NaN or infinity.")
    for parameter in on.baseline.parameters():
        parameter.detach().zero_()
    expect(
        _perturb(trial, on).isfinite().all(),
        "A constant detector gave NaN. Add 1e-12 to a gradient's norm before dividing by it.",
    )


def one_row(trial: Trial) -> None:
    _perturb(trial, problem(), slice(1))


def same_seed(trial: Trial) -> None:
    expect(
        torch.equal(_perturb(trial, problem()), _perturb(trial, problem())),
        "Two runs with one seed differ. Draw from the global generators, which the harness seeds.",
    )


def batch_independence(trial: Trial) -> None:
    """Rounding can flip a sign here and there. A random attack has no one answer to compare."""
    whole = _perturb(trial, problem())
    if torch.equal(whole, _perturb(trial, problem(), seed=1)):
        agree = (whole[:20] - _perturb(trial, problem(), slice(20))).abs().amax(1) < 1e-3
        expect(
            agree.float().mean() >= 0.8,
            "A row's result depends on its batch. Take norms and stop conditions row by row.",
        )


def inputs_unchanged(trial: Trial) -> None:
    on, before = problem(), problem()
    _perturb(trial, on)
    expect(
        torch.equal(on.rows.x, before.rows.x) and torch.equal(on.rows.y, before.rows.y),
        "perturb changed x or y. Clone them before working in place.",
    )
    for now, then in zip(on.baseline.parameters(), before.baseline.parameters(), strict=True):
        expect(
            torch.equal(now, then) and now.grad is None,
            "perturb changed the detector's weights or their .grad. Take gradients with "
            "sb.slope or torch.autograd.grad, not backward().",
        )


def budget_respected(trial: Trial) -> None:
    on, x = problem(), problem().rows.x
    proposed = _perturb(trial, on)
    expect(
        torch.allclose(proposed, on.threat.project(proposed, x), rtol=0, atol=1e-5),
        "Rows leave the threat: past epsilon, out of range, or in a frozen column. "
        "Return threat.project(x_adv, x).",
    )


def moves_rows(trial: Trial) -> None:
    """On a net, or else on a tree, which some attacks are made for."""
    from sklearn.tree import DecisionTreeClassifier

    on = problem()
    tree = DecisionTreeClassifier(random_state=0).fit(on.split.train.x, on.split.train.y)
    trees = replace(on, baseline=TreeEnsemble.from_sklearn(tree, len(on.split.classes)))
    expect(
        any(not torch.equal(_perturb(trial, each), on.rows.x) for each in (on, trees)),
        "No row moved. Where a row resists, return the best attempt, not the clean row.",
    )


CHECKS = [
    shapes,
    two_classes,
    many_classes,
    finite_output,
    one_row,
    same_seed,
    batch_independence,
    inputs_unchanged,
    budget_respected,
    moves_rows,
]
