from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.attacks.search.gradients import MarginAPGD, logits, run_apgd


class Joint(nn.Module):
    """The logits of several nets side by side, each in units of its own spread over rows `x`."""

    def __init__(self, members: Sequence[nn.Module], x: Tensor):
        super().__init__()
        self.members = nn.ModuleList(members)
        self.units = [logits(member, x).std(1).median().item() or 1.0 for member in members]

    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.members, self.units, strict=True)
        return torch.cat([member(x.clone()) / unit for member, unit in pairs], 1)

    def total(self, z: Tensor, margin: sb.Objective, shape: Callable[[Tensor], Tensor]) -> Tensor:
        """The sum of the members' margins, each put through `shape`."""
        margins = margin(z.view(len(z) * len(self.members), -1))
        return shape(4 * margins.view(len(z), -1)).sum(1)


class MemberAPGD(MarginAPGD):
    """AutoPGD on each net inside a selector or an ensemble, and then on all of them at once."""

    stage = "members"

    def attack(self, search: sb.Search) -> None:
        members = search.members or [search.differentiable]
        for member in members:
            self.follow(member, len(members), search, downwards=False)
        if len(members) == 1:
            return
        search.begin("joint")
        joint = Joint(members, search.x)
        for rows in search.downwards():
            for shape in torch.clone, torch.sigmoid:  # their margins, then how many are wrong
                if rows := rows.remaining():
                    margin = search.system.margin(rows.y.repeat_interleave(len(members)))
                    loss = partial(joint.total, margin=margin, shape=shape)
                    rows.offer(run_apgd(rows, joint, rows.x, loss, self.steps // 2 + 1))
