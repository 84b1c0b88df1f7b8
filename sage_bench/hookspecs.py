"""The seven hooks. Each returns a mapping from the name that suites use to a class.

A class's annotated fields are its suite parameters. Before each call into a method the harness
seeds the global generators of torch, NumPy and `random`; draw from those.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from sage_bench.contracts import Attack, Dataset, Defense, Model, Selector, Strategy, Track

hookspec = pluggy.HookspecMarker("sage_bench")
hookimpl = pluggy.HookimplMarker("sage_bench")


@hookspec
def sage_datasets() -> Mapping[str, type[Dataset]]:
    """Offer datasets.

    `load(folder)` gives a `Table` in raw units. `folder` is `<data-dir>/<name>`. Do not scale,
    encode, fill or split: the harness does, from training rows alone. Give the table
    `constraints` for the `evasion` track.
    """
    raise NotImplementedError


@hookspec
def sage_attacks() -> Mapping[str, type[Attack]]:
    """Offer attacks.

    `perturb(detector, x, y, threat)` gets encoded float32 rows `(n, d)` and their true int64
    classes `(n,)`, and gives rows `(n, d)`. It only proposes: the harness holds the rows to
    `threat` and scores them. Where a row resists, give the best attempt, not the clean row.
    `threat.region(x)` says where each row may go. `threat.train` holds training rows, and
    `threat.constraints` what the dataset declares valid. An attack that learns constraints may
    define `accepts`, which the harness reports on.
    """
    raise NotImplementedError


@hookspec
def sage_defenses() -> Mapping[str, type[Defense]]:
    """Offer defenses.

    `fit(task)` sees training and validation rows only, and gives a detector: a torch module from
    encoded float32 rows `(n, d)` to class scores `(n, classes)`, the largest being its answer. A
    row's answer must not depend on the other rows of its batch.

    `task.threat(0.1)` is an epsilon to train against, and `task.threat("large")` a level of the
    dataset's sender, at which only malicious rows move.
    """
    raise NotImplementedError


@hookspec
def sage_strategies() -> Mapping[str, type[Strategy]]:
    """Offer strategies, which choose the rows that a selector learns from.

    `choose(pool, ask, budget)` gets unlabelled attacked rows. `ask(indices)` gives each row's
    best member and is the only way to a label; it counts distinct rows and refuses more than
    `budget`. Give the indices to learn from, all of them asked for.
    """
    raise NotImplementedError


@hookspec
def sage_selectors() -> Mapping[str, type[Selector]]:
    """Offer selectors, which pick a portfolio member for each row.

    `fit(x, outcomes)` gets attacked, encoded rows `(n, d)` and how each member did on them, and
    gives a router: a callable from rows `(m, d)` to weights `(m, members)`, none negative and at
    least one positive in each row. The harness joins router and members into one detector.
    """
    raise NotImplementedError


@hookspec
def sage_models() -> Mapping[str, type[Model]]:
    """Offer models, which a suite picks with `[model] use`.

    `new_net(inputs, hidden, classes)` gives an untrained torch module from encoded rows to class
    scores. The undefended net, and each defense that calls `task.new_model()`, is one.
    """
    raise NotImplementedError


@hookspec
def sage_tracks() -> Mapping[str, type[Track]]:
    """Offer tracks, which a suite runs with `[tracks.NAME]`.

    `plan(steps)` yields pairs of a system's name and a step, made with `steps.step`, whose function
    gives a `Finding`. Results keep the track's `title` and `metric`, so its report section is drawn
    without the plugin.
    """
    raise NotImplementedError
