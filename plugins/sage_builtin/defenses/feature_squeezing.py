import torch
from pydantic import Field, PositiveFloat
from torch import nn

import sage_bench as sb
from sage_builtin.defenses.common import Trained, layers


class FeatureSqueezing(Trained):
    """Round every feature to a few levels, in training and in use.

    Xu et al., "Feature Squeezing", NDSS 2018; here an input filter, as in SAGE.
    """

    bits: int = Field(default=4, ge=1, le=16)
    """Each feature's training range is cut into 2 ** bits levels."""
    step: PositiveFloat | None = None
    """Round to multiples of this many encoded units instead, whatever the range."""

    def fit(self, task: sb.Task) -> nn.Module:
        if self.step:
            squeeze = sb.Quantise(self.step)
        else:
            lower, upper = torch.from_numpy(task.space.bounds)
            span = torch.where(lower < upper, upper - lower, 1)
            squeeze = sb.Quantise(span / (2**self.bits - 1), lower, lower, upper)
        model = nn.Sequential(squeeze, *layers(task.new_model(self.hidden)))
        return self.train(task, model, sb.plain_loss)
