"""What an attack's successes cost, measured by the harness on the rows that the attack gave."""

from typing import Any

import torch
from torch import Tensor, nn

from sage_bench.contracts import Attack
from sage_bench.data.rows import Rows
from sage_bench.data.space import Space
from sage_bench.data.split import Split
from sage_bench.errors import MethodError
from sage_bench.evaluation.sample import Sample
from sage_bench.evaluation.stages import Rules
from sage_bench.evaluation.track import Finding
from sage_bench.models import detectors


def of(
    method: Attack,
    name: str,
    detector: nn.Module,
    sample: Sample,
    eps: list[float],
    sets: list[Rows],
    split: Split,
    rules: Rules,
) -> Finding:
    """A success is a row that `detector` had right, now has wrong, and that stays feasible."""
    rows, *sets = (part[: sample.held_out] for part in (sample, *sets))
    every = torch.cat([rows.x, *(attacked.x for attacked in sets)])
    accepted = method.accepts(every, rules.threat(split, max(eps), every.device))
    if accepted is not None and accepted.shape != (len(every),):
        raise MethodError(f"{type(method).__name__}.accepts must give one truth value a row.")
    feasible = every.new_ones(len(every)) if accepted is None else accepted.to(every.device)
    real, *others = feasible.bool().split(len(rows))
    right = detectors.predict(detector, rows.x) == rows.y
    found: dict[str, Any] = {"accepted": None if accepted is None else _mean(real), "at": []}
    for epsilon, attacked, kept in zip(eps, sets, others, strict=True):
        won = right & (detectors.predict(detector, attacked.x) != rows.y) & (kept | ~real)
        change = (attacked.x - rows.x)[won].abs()
        found["at"].append(
            {
                "eps": epsilon,
                "success": _mean(won[right]),
                "features_changed": _mean(_features(change > 0, split.space)),
                "distance": _mean(change[:, : len(split.space.numbers) or None].amax(1)),
            }
        )
    return Finding(details={f"cost of {name}": found})


def _features(changed: Tensor, space: Space) -> Tensor:
    """How many features changed in each row. A category counts once."""
    swapped = (changed[:, group].any(1) for group in space.groups.values())
    return sum(swapped, changed[:, : len(space.numbers) + len(space.marks)].sum(1))


def _mean(values: Tensor) -> float | None:
    return values.double().mean().item() if len(values) else None
