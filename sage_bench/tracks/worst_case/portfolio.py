"""The stages for a system of several nets, such as a selector with its portfolio."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from sage_bench.models.gradients.objectives import AttackLoss
from sage_bench.tracks.worst_case.arena import Front
from sage_bench.tracks.worst_case.climbing import summit
from sage_bench.tracks.worst_case.effort import Effort
from sage_bench.tracks.worst_case.system import finite


class Joint(nn.Module):
    """The scores of several nets side by side, each in units of its own spread over rows `x`."""

    def __init__(self, members: Sequence[nn.Module], x: Tensor):
        super().__init__()
        self.members = nn.ModuleList(members)
        self.units = [finite(member, x).std(1).median().item() or 1.0 for member in members]

    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.members, self.units, strict=True)
        return torch.cat([member(x.clone()) / unit for member, unit in pairs], 1)

    def total(self, z: Tensor, margin: AttackLoss, shape: Callable[[Tensor], Tensor]) -> Tensor:
        """The sum of the members' margins, each put through `shape`."""
        margins = margin(z.view(len(z) * len(self.members), -1))
        return shape(4 * margins.view(len(z), -1)).sum(1)


def jointly(front: Front, joint: Joint, effort: Effort) -> None:
    """Raise the members' summed margins, then the number of them that are wrong."""
    for shape in torch.clone, torch.sigmoid:
        if front := front.left():
            margin = front.arena.system.margin(front.y.repeat_interleave(len(joint.members)))
            aim = partial(joint.total, margin=margin, shape=shape)
            front.offer(summit(front, joint, front.x, aim, effort.steps // 2 + 1))
