"""What an attack's successes cost, measured by the harness on the rows that the attack gave."""

from typing import Any

import torch
from torch import Tensor, nn

import sage_bench as sb


def of(
    method: sb.Attack,
    attack: str,
    detector: nn.Module,
    sample: sb.Sample,
    eps: list[float],
    sets: list[sb.Sample],
    split: sb.Split,
    settings: sb.ThreatSettings,
) -> sb.Finding:
    """A success is a row that `detector` had right, now has wrong, and that stays feasible."""
    clipped = max(attacked.clipped for attacked in sets)
    rows, *moved = (part[: sample.held_out] for part in (sample, *sets))
    every = torch.cat([rows.x, *(attacked.x for attacked in moved)])
    accepted = method.accepts(every, settings.threat(split, max(eps), every.device))
    if accepted is not None and accepted.shape != (len(every),):
        raise sb.MethodError(f"{type(method).__name__}.accepts must give one truth value a row.")
    feasible = every.new_ones(len(every)) if accepted is None else accepted.to(every.device)
    real, *others = feasible.bool().split(len(rows))
    right = sb.predict(detector, rows.x) == rows.y
    found: dict[str, Any] = {"accepted": None if accepted is None else _mean(real), "at": []}
    for epsilon, attacked, kept in zip(eps, moved, others, strict=True):
        won = right & (sb.predict(detector, attacked.x) != rows.y) & (kept | ~real)
        change = (attacked.x - rows.x)[won].abs()
        found["at"].append(
            {
                "eps": epsilon,
                "success": _mean(won[right]),
                "features_changed": _mean(_features(change > 0, split.space)),
                "distance": _mean(change[:, : len(split.space.numbers) or None].amax(1)),
            }
        )
    details: dict[str, Any] = {f"cost of {attack}": found}
    if clipped > 0.01:
        details["notes"] = [
            f"{attack} left the {settings.norm} threat on up to {clipped:.0%} of the rows, and was "
            "clipped to it. Its scores are those of the clipped rows."
        ]
    return sb.Finding(details=details)


def _features(changed: Tensor, space: sb.Space) -> Tensor:
    """How many features changed in each row. A category counts once."""
    swapped = (changed[:, group].any(1) for group in space.groups.values())
    return sum(swapped, changed[:, : len(space.numbers) + len(space.marks)].sum(1))


def _mean(values: Tensor) -> float | None:
    return values.double().mean().item() if len(values) else None
