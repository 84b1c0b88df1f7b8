from __future__ import annotations

import torch
from torch import Tensor

import sage_bench as sb
from sage_builtin.attacks.search.queries import Querying, ask, climbs
from sage_builtin.attacks.search.realism import Realism

NOISE = 0.02
"""The noise that makes a row look unreal without moving it far, as a share of its box."""
JUMP = 4
"""How many times more the margin has to move when noise is added than between two noisy copies."""
PROBED_ROWS = 128


class Plausible(Querying):
    """Random search among rows that look real, against a detector that tests for that.

    Such a gate sends real-looking rows to an accurate model and all others to a robust one. Here
    each new value is one that training rows have, or at least of their type, and features that
    follow from others are recomputed. A gate may test more, so it is also probed: a row has passed
    it if its scores jump when a little noise is added.
    """

    stage = "plausible"

    def attack(self, search: sb.Search) -> None:
        threat = search.threats[-1]
        known = search.x if threat.train is None else threat.train.x.to(search.x.device)
        some = search.active(0)
        if not (some := some[:: 1 + len(some) // PROBED_ROWS]):
            return
        passes = _passes_a_gate(some, some.x, ask(some, some.x)[0])
        gated = bool(passes.double().mean() > 0.5)
        realism = Realism(known, threat)
        tested = _tested(some[passes], realism) if gated else torch.zeros_like(threat.mutable)
        # Where scores are smooth and do not jump, a gate is unlikely, so a short search will do.
        queries = self.queries if gated or search.flat > 0.1 else self.queries // 5 + 1
        for rows in search.downwards():
            _search(rows, realism, queries, tested, gated)


def _search(
    rows: sb.ActiveRows, realism: Realism, queries: int, tested: Tensor, gated: bool
) -> None:
    """Trials take turns: with or without the related and `tested` columns, and with values that
    training rows have or with the edges of the box.
    """
    fewest = min(2 / max(int(rows.threat.mutable.sum()), 1), 0.5)
    careful = ~(tested | realism.related)
    for climb, remaining in climbs(rows, rows.x, queries):
        rows = climb.rows
        choices, edges = realism.choices(rows.box), realism.typed(rows.box, rows.x)
        for turn, left in enumerate(remaining):
            point, margin = climb.point, climb.margin
            share = max(0.5 * left**3, fewest)
            changed = rows.search.noise(*point.shape) < share
            if turn % 2:
                changed &= careful
            noise = rows.search.noise(*point.shape)
            fresh = realism.draw(choices, rows.x, noise)
            if turn % 4 < 2:
                fresh = torch.where(
                    noise < 0.3, edges.lo, fresh.where(abs(noise - 0.7) > 0.15, edges.hi)
                )
            wanted = realism.recompute(torch.where(changed, fresh, point), rows.x)
            reached, wrong = ask(rows, trial := rows.region.clamp(wanted))
            better = reached >= margin
            if not gated:
                better &= (trial == wanted).all(1)
            elif (doubt := better & (reached != margin)).any():
                better[doubt] = _passes_a_gate(rows[doubt], trial[doubt], reached[doubt])
            climb.move(better, trial, reached, wrong)


def _passes_a_gate(rows: sb.ActiveRows, points: Tensor, margin: Tensor) -> Tensor:
    """Whether the margin at each point is unlike those of two noisy copies."""
    reach = NOISE * (rows.box.hi - rows.box.lo)
    first, second = (
        ask(rows, points + reach * (rows.search.noise(*points.shape) - 0.5))[0] for _ in range(2)
    )
    return (margin - first).abs() > JUMP * (first - second).abs() + 1e-3 * margin.abs()


def _tested(rows: sb.ActiveRows, realism: Realism) -> Tensor:
    """The columns in which a real value is often enough to fail the gate."""
    tested, choices = torch.zeros_like(rows.threat.mutable), realism.choices(rows.box)
    fresh = realism.draw(choices, rows.x, rows.search.noise(*rows.x.shape))
    for column in rows.threat.mutable.nonzero()[:, 0]:
        if some := rows[moved := fresh[:, column] != rows.x[:, column]]:
            trial = some.x.clone()
            trial[:, column] = fresh[moved, column]
            tested[column] = _passes_a_gate(some, trial, ask(some, trial)[0]).double().mean() < 0.6
    return tested
