from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb


class DeepFool(sb.Attack):
    """Step to the nearest decision boundary, and just across it.

    Moosavi-Dezfooli, Fawzi and Frossard, "DeepFool: A Simple and Accurate Method to Fool Deep
    Neural Networks", CVPR 2016.
    """

    minimal: ClassVar[bool] = True

    steps: PositiveInt = 50
    """The most steps for one row."""
    overshoot: NonNegativeFloat = 0.02
    """How far to go past the boundary, as a share of the distance to it."""
    norm: Literal["linf", "l2"] = "linf"
    """The distance to keep small. The budget is always the threat's."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        result, box, scores = x.clone(), threat.box(x), sb.scores(detector, x)
        rows, classes = (scores.argmax(1) == y).nonzero()[:, 0], scores.shape[1]
        for _ in range(self.steps):
            if not len(rows):
                break
            at, true, room = result[rows], y[rows], box.rows(rows)
            nearest, move = torch.full_like(at[:, 0], torch.inf), torch.zeros_like(at)
            for shift in range(1, classes):
                _, gap, w = sb.slope(detector, at, sb.margin(true, (true + shift) % classes))
                w = w * torch.where(w > 0, at < room.hi, at > room.lo)
                length = w.norm(1 if self.norm == "linf" else 2, dim=1)
                distance = torch.where(length > 1e-12, gap.abs() / length, torch.inf)
                way = w.sign() if self.norm == "linf" else w / length[:, None]
                closer = distance < nearest
                move = torch.where(closer[:, None], (distance[:, None] + 1e-4) * way, move)
                nearest = torch.minimum(nearest, distance)
            result[rows] = at = room.clamp(at + (1 + self.overshoot) * move)
            rows = rows[(sb.predict(detector, at) == true) & nearest.isfinite()]
        return result
