"""Interval bounds (Gowal et al., 2018): differentiable for training, and traceable for export."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sage_bench.models.bounds.structure import RISING
from sage_bench.models.layers import Quantise, Ramps
from sage_bench.threats.regions import Box

UNIT = 2.0**-24
"""The largest relative error of one float32 operation."""

EXACT = (Quantise, Ramps, nn.Hardtanh, nn.ReLU6)
"""These still never fall when computed in float32, so their bounds need no slack."""


def interval_margins(
    net: Iterable[nn.Module], box: Box, y: Tensor, *, rounding: bool = False
) -> Tensor:
    """The least by which class `y` leads each class anywhere in `box`, `(n, classes)`; 0 at `y`.

    `net` is a flat sequence of linear layers and rising per-feature maps that ends in a linear
    layer. With `rounding`, float64 linear layers stand for float32 ones and their errors.
    """
    *hidden, last = net
    assert isinstance(last, nn.Linear), "The last layer must be linear."
    for layer in hidden:
        box = through(layer, box, rounding)
    classes = last.out_features
    centre, radius = _halves(box)
    scores = last(centre)
    gaps = (last.weight[:, None] - last.weight).abs().flatten(0, 1)
    pairs = y[:, None] * classes + torch.arange(classes, device=y.device)
    margins = scores.gather(1, y[:, None]) - scores - linear(radius, gaps).gather(1, pairs)
    if rounding:
        error = rounding_error(last, box)
        others = pairs % (classes + 1) != 0  # the pairs off the diagonal
        margins = (margins - error - error.gather(1, y[:, None])) * others
    return margins


def through(layer: nn.Module, box: Box, rounding: bool) -> Box:
    """A box that holds the layer's output for every input in `box`."""
    if type(layer) is nn.Linear:
        centre, radius = _halves(box)
        centre, radius = layer(centre), linear(radius, layer.weight.abs())
        if rounding:
            radius = radius + rounding_error(layer, box)
        return Box(centre - radius, centre + radius)
    if type(layer) is nn.ReLU:
        return Box(box.lo.relu(), box.hi.relu())
    if type(layer) not in RISING:
        raise TypeError(f"Intervals cannot pass through {type(layer).__name__}.")
    if not rounding:
        return Box(layer(box.lo), layer(box.hi))
    lo, hi = (layer(edge.float()).double() for edge in box)
    if type(layer) in EXACT:
        return Box(lo, hi)
    return Box(lo - 16 * UNIT * (1 + lo.abs()), hi + 16 * UNIT * (1 + hi.abs()))


def rounding_error(layer: nn.Linear, box: Box) -> Tensor:
    """The most by which float32 can miss the layer's true output, summing in any order."""
    reach = torch.maximum(-box.lo, box.hi)
    size = linear(reach, layer.weight.abs(), layer.bias.abs())
    terms = (reach > 0).sum(1, keepdim=True).to(size.dtype) + 8
    return torch.where(size < 1e37, terms * UNIT / (1 - terms * UNIT) * size, torch.inf)


def _halves(box: Box) -> tuple[Tensor, Tensor]:
    centre = (box.lo + box.hi).mul_(0.5)
    return centre, box.hi - centre
