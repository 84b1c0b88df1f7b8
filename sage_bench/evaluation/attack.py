"""Running one attack on one detector, and holding what it proposes to the threat."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from sage_bench.contracts import Attack
from sage_bench.errors import MethodError
from sage_bench.models.detectors import evaluating
from sage_bench.threats.threat import Threat

SLICE = 2048
"""How many rows are held to the threat at a time. Regions for all would triple the memory."""


def attack(method: Attack, detector: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
    """Run one attack on one detector, and hold what it proposes to the threat."""
    return hold(method, propose(method, detector, x, y, threat), x, threat)


def propose(method: Attack, detector: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
    """What an attack makes of its own copies of the rows and the threat."""
    lent = {limit: getattr(threat, limit).clone() for limit in ("lower", "upper", "mutable")}
    with evaluating(detector):
        proposed = method.perturb(detector, x.clone(), y.clone(), replace(threat, **lent))
    if not isinstance(proposed, Tensor) or proposed.shape != x.shape:
        name = type(method).__name__
        raise MethodError(f"{name}.perturb must give a tensor of shape {tuple(x.shape)}.")
    return proposed.detach().to(x)


def hold(method: Attack, proposed: Tensor, x: Tensor, threat: Threat) -> Tensor:
    held = torch.empty_like(x)
    for clean, moved, part in zip(*(t.split(SLICE) for t in (x, proposed, held)), strict=True):
        if threat.is_box:
            torch.clamp(moved, *threat.box(clean.detach()), out=part)
        else:
            part.copy_(threat.project(moved, clean.detach()))
        if not part.sum(dtype=torch.float64).isfinite():
            name = type(method).__name__
            raise MethodError(f"{name}.perturb gave rows with NaN or infinite values.")
    for group in threat.space.groups.values() if threat.space and method.swaps else ():
        given = proposed[:, group]
        one_hot = ((given == 0) | (given == 1)).all(1) & (given.sum(1) == 1)
        swapped = one_hot & threat.mutable[group].all()
        held[swapped, group] = given[swapped]
    return held
