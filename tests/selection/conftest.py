import pytest
import torch
from torch import nn

import sage_bench as sb


@pytest.fixture
def make_outcomes():
    """Builds outcomes from true classes and each member's answers; row i is its own source."""

    def make(y, predictions, attack=None, x=None, **options):
        y, predictions = torch.as_tensor(y), torch.as_tensor(predictions)
        x = torch.zeros(len(y), 1) if x is None else x
        return sb.Outcomes(
            members={f"m{k}": nn.Identity() for k in range(predictions.shape[1])},
            predictions=predictions,
            attack=torch.zeros_like(y) if attack is None else torch.as_tensor(attack),
            origin=torch.arange(len(y)),
            sources=sb.Rows(x, y, torch.arange(len(y))),
            classes=int(max(y.max(), predictions.max())) + 1,
            baseline=nn.Identity(),
            threat=sb.Threat.around(x, 0.1),
            **options,
        )

    return make


@pytest.fixture
def experts(make_outcomes):
    """Rows and outcomes in which only member `expert(x)` of five is right; 0 and 2 never are."""

    def expert(x):
        return torch.tensor([1, 3, 4])[x[:, :3].argmax(1)]

    x, y = torch.randn(600, 4), torch.randint(2, (600,))
    right = expert(x)[:, None] == torch.arange(5)
    answers = torch.where(right, y[:, None], 1 - y[:, None])
    return x, make_outcomes(y, answers, torch.arange(600) % 3, x), expert
