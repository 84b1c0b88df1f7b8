"""Linear bounds (CROWN; Zhang et al., "Efficient Neural Network Robustness Certification with
General Activation Functions", NeurIPS 2018), in float64 and allowing for float32 rounding."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sage_bench.models.bounds.intervals import rounding_error, through
from sage_bench.threats.regions import Ball, Box

WIDEST = 256
"""Wider layers keep their interval bounds: tightening one costs the cube of its width."""


def linear_margins(layers: Sequence[nn.Module], region: Box | Ball, y: Tensor) -> Tensor:
    """As `interval_margins` with `rounding`, and never looser."""
    boxes, box, first = [region], region.outer_box(), 1 if isinstance(region, Ball) else 2
    for depth, layer in enumerate(layers, 1):
        box = through(layer, box, rounding=True)
        width = box.lo.shape[1]
        eye = torch.eye(width, dtype=box.lo.dtype, device=y.device)
        if first <= depth < len(layers) and type(layers[depth]) is nn.ReLU and width <= WIDEST:
            least = _least(layers[:depth], [*boxes, box], torch.cat([eye, -eye])[None])
            box = Box(least[:, :width], -least[:, width:])
        boxes.append(box)
    return _least(layers, boxes, eye[y][:, None] - eye)


def _least(layers: Sequence[nn.Module], boxes: list[Any], form: Tensor) -> Tensor:
    """A lower bound `(n, k)` on `k` linear forms `(n or 1, k, width)` of the last layer's output.

    The forms are carried backwards, and each box on the way gives a bound; the best is kept.
    """
    best, constant = boxes[-1].least(form), form.new_zeros(())
    for layer, region in zip(reversed(layers), reversed(boxes[:-1]), strict=True):
        box = region.outer_box()
        if type(layer) is nn.Linear:
            constant = constant + form @ layer.bias - _dot(form.abs(), rounding_error(layer, box))
            form = form @ layer.weight
        elif type(layer) is nn.ReLU:
            below, above = (-box.lo).relu(), box.hi.relu()
            chord = above / (above + below).clamp(min=1e-300)
            negative = form.clamp(max=0)
            constant = constant + _dot(negative, chord * below)
            form = negative * chord[:, None] + form.relu() * (above > below)[:, None]
        else:
            break
        best = best.maximum(constant + region.least(form))
    return best


def _dot(form: Tensor, values: Tensor) -> Tensor:
    return torch.einsum("nkw,nw->nk", form, values)
