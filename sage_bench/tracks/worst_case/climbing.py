"""The stages that follow gradients: the system's own, or those of nets that resemble it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sage_bench.adaptive import adaptive_ascend
from sage_bench.gradients import ascend
from sage_bench.objectives import Objective, cross_entropy, margin
from sage_bench.tracks.worst_case.arena import Front
from sage_bench.tracks.worst_case.effort import Effort
from sage_bench.tracks.worst_case.system import finite


class Averaged(nn.Module):
    """The mean of a randomised detector over draws (Athalye et al., ICML 2018)."""

    def __init__(self, detector: nn.Module, draws: int):
        super().__init__()
        self.detector, self.draws = detector, draws

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([self.detector(x.clone()) for _ in range(self.draws)]).mean(0)


class Joint(nn.Module):
    """The scores of several nets side by side, each in units of its own spread over rows `x`."""

    def __init__(self, members: Sequence[nn.Module], x: Tensor):
        super().__init__()
        self.members = nn.ModuleList(members)
        spreads = [finite(member, x).std(1).median().item() for member in members]
        self.units = [spread or 1.0 for spread in spreads]

    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.members, self.units, strict=True)
        return torch.cat([member(x.clone()) / unit for member, unit in pairs], 1)


def summit(
    front: Front, model: nn.Module, start: Tensor, aim: Objective, steps: int, early: bool = False
) -> Tensor:
    """AutoPGD's best points. If `early`, a row stops as soon as `model` gets it wrong."""
    y, size = front.y if early else None, 2 * front.threat.eps
    return adaptive_ascend(model, start, aim, front.box, steps, size, y=y, drop=early).x


def direct(front: Front, model: nn.Module, effort: Effort, targets: int = 0) -> None:
    """From the clean row: against any wrong class, then at each of the `targets` likeliest."""
    classes = front.arena.system.classes
    for rank in [None, *range(min(targets, classes - 1) if classes > 2 else 0)]:
        if len(front):
            front = _attempt(front, model, front.x, rank, effort.steps)


def restart(front: Front, model: nn.Module, effort: Effort, restarts: int) -> None:
    """From random corners and inner points, at the three likeliest classes in turn."""
    for turn in range(restarts):
        if len(front):
            start = front.inside() if turn % 4 == 3 else front.corner()
            rank = turn % min(3, front.arena.system.classes - 1)
            front = _attempt(front, model, start, rank, effort.steps)


def _attempt(front: Front, model: nn.Module, start: Tensor, rank: int | None, steps: int) -> Front:
    system, target = front.arena.system, None
    if rank is not None and system.classes > 2:
        wrong = finite(model, front.x).scatter(1, front.y[:, None], -torch.inf)
        target = wrong.argsort(dim=1, descending=True, stable=True)[:, rank]
    early = model is system.detector and not system.random
    return front.offer(summit(front, model, start, margin(front.y, target), steps, early))


def decoys(front: Front, baseline: nn.Module, effort: Effort) -> None:
    """Rows perturbed as if they had another label, for systems that read it off the change."""
    classes, eps = front.arena.system.classes, front.threat.eps
    for shift in range(1, 1 + min(effort.targets, classes - 1)):
        for steps, size in (1, eps), (effort.steps // 2 + 1, eps / 4):
            if len(front):
                aim = cross_entropy((front.y + shift) % classes)
                front = front.offer(ascend(baseline, front.x, aim, front.box, steps, size))


def jointly(front: Front, joint: Joint, effort: Effort) -> None:
    """Against all members at once: their summed margins, then the number of them that are wrong."""
    for shape in torch.clone, nn.functional.logsigmoid, torch.sigmoid:
        if not len(front):
            return
        true = nn.functional.one_hot(front.y, front.arena.system.classes).bool()[:, None]

        def aim(z: Tensor, true: Tensor = true, shape: Objective = shape) -> Tensor:
            z = z.view(len(z), len(joint.members), -1)
            margins = z.masked_fill(true, -torch.inf).amax(2) - z.masked_fill(~true, 0).sum(2)
            return shape(4 * margins).sum(1)

        front = front.offer(summit(front, joint, front.x, aim, effort.steps // 2 + 1))
