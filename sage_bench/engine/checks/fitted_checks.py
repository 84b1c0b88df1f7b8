"""Checks of what `fit` gives: a defense's detector or a selector's router."""

import pickle

import cloudpickle
import torch
from torch import nn

from sage_bench.engine.checks.trial import Trial, answer, expect, problem
from sage_bench.models.detectors import Routed


def shapes(trial: Trial, classes: int = 3) -> None:
    on = problem(classes)
    fitted = trial.fitted if classes == 3 else trial.fit(on)
    if trial.is_defense:
        expect(isinstance(fitted, nn.Module), "Return a torch.nn.Module from fit.")
        wanted, width = (len(on.rows), classes), "len(task.classes), even for two classes"
    else:
        expect(callable(fitted), "Return a callable from fit.")
        wanted, width = (len(on.rows), len(on.examples.outcomes.members)), "len(outcomes.members)"
    shape = tuple(answer(fitted, on.rows.x).shape)
    expect(shape == wanted, f"Got shape {shape}, not {wanted}. Make the width {width}.")
    if not trial.is_defense:
        answer(Routed(fitted, on.examples.outcomes.members), on.rows.x)


def two_classes(trial: Trial) -> None:
    shapes(trial, 2)


def many_classes(trial: Trial) -> None:
    shapes(trial, 7)


def finite_output(trial: Trial) -> None:
    x = problem().rows.x
    expect(
        answer(trial.fitted, torch.cat([x, 0 * x, 50 * x])).isfinite().all(),
        "Got NaN or infinity on real, zero or far-out rows. Guard each division and logarithm.",
    )


def one_row(trial: Trial) -> None:
    shape = tuple(answer(trial.fitted, problem().rows.x[:1]).shape)
    expect(
        len(shape) == 2 and shape[0] == 1,
        f"One row gave shape {shape}. Keep the row axis: avoid a bare squeeze().",
    )


def same_seed(trial: Trial) -> None:
    x = problem().rows.x
    expect(
        torch.equal(answer(trial.fitted, x), answer(trial.fit(problem()), x)),
        "Two fits with one seed differ. Draw from the global generators of torch, NumPy or "
        "random, which the harness seeds, or seed your own generator from one of them.",
    )


def batch_independence(trial: Trial) -> None:
    """A random answer is compared under the same draws, in the same place of another batch."""
    x = problem().rows.x
    given = answer(trial.fitted, x)
    others = [answer(trial.fitted, torch.cat([x[:20], 2 + 3 * x[20:]]))[:20]]
    if torch.equal(given, answer(trial.fitted, x, seed=1)):
        others.append(torch.cat([answer(trial.fitted, row) for row in x[:20].split(1)]))
    expect(
        all(torch.allclose(given[:20], other, rtol=1e-3, atol=1e-3) for other in others),
        "A row's answer depends on the rest of its batch. Use statistics stored during fit, "
        "never those of the rows asked about.",
    )


def inputs_unchanged(trial: Trial) -> None:
    on, before = problem(), problem()
    fitted = trial.fit(on)
    for given, kept in (
        (on.split.train, before.split.train),
        (on.split.validation, before.split.validation),
        (on.examples, before.examples),
    ):
        expect(
            torch.equal(given.x, kept.x) and torch.equal(given.y, kept.y),
            "fit changed the rows that it was given. Clone them before working in place.",
        )
    with torch.no_grad():
        fitted(on.rows.x)
    expect(
        torch.equal(on.rows.x, before.rows.x),
        "Answering changed the rows. Write `x = x + ...` for `x += ...`.",
    )


def save_and_reload(trial: Trial) -> None:
    x = problem().rows.x
    reloaded = pickle.loads(cloudpickle.dumps(trial.fitted))
    expect(
        torch.equal(answer(trial.fitted, x), answer(reloaded, x)),
        "The answers changed after pickling, as the cache does. Keep all state on the object.",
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
    save_and_reload,
]
