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
    """Output `i` rises from 0 to 1 as feature `column[i]` goes from `start[i]` over `width[i]`."""

    column: Tensor

    def __init__(self, column: Tensor, start: Tensor, width: Tensor):
        super().__init__()
        self.register_buffer("column", column.clone())
        self.start = nn.Parameter(start.clone(), requires_grad=False)
        self.width = nn.Parameter(width.clone(), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return ((x.index_select(1, self.column) - self.start) / self.width).clamp(0, 1)
