"""Monotone per-feature layers that torch lacks. The harness can certify nets that use them."""

import torch
from torch import Tensor, nn


class Quantise(nn.Module):
    """Round each feature to a grid of spacing `step` through `origin`, after an optional clamp.

    Its gradient is the clamp's, so that rounding hides nothing from an attack or from training.
    """

    step: Tensor
    origin: Tensor
    lower: Tensor
    upper: Tensor

    def __init__(
        self,
        step: Tensor | float,
        origin: Tensor | float = 0.0,
        lower: Tensor | float = -torch.inf,
        upper: Tensor | float = torch.inf,
    ):
        super().__init__()
        for name, value in {"step": step, "origin": origin, "lower": lower, "upper": upper}.items():
            self.register_buffer(name, torch.as_tensor(value, dtype=torch.float32).clone())

    def forward(self, x: Tensor) -> Tensor:
        x = x.maximum(self.lower).minimum(self.upper)
        rounded = ((x - self.origin) / self.step).round() * self.step + self.origin
        return rounded.detach() + (x - x.detach())


class Ramps(nn.Module):
    """Output `i` rises by 1, from `floor[i]`, as feature `column[i]` crosses a stretch of values.

    That stretch begins at `start[i]` and is `width[i]` long.
    """

    column: Tensor
    start: Tensor
    width: Tensor
    floor: Tensor

    def __init__(self, column: Tensor, start: Tensor, width: Tensor, floor: Tensor | float = 0.0):
        super().__init__()
        floor = torch.zeros_like(start) + floor
        parts = {"column": column, "start": start, "width": width, "floor": floor}
        for name, value in parts.items():
            self.register_buffer(name, value.clone())

    def forward(self, x: Tensor) -> Tensor:
        along = x.index_select(1, self.column).sub_(self.start).div_(self.width)
        return along.clamp_(0, 1).add_(self.floor)
