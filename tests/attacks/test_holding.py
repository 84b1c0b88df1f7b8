"""The harness holds any attack to the threat, against the box written out in NumPy."""

import numpy as np
import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.evaluation.attack import SLICE


def held(perturb, x, threat):
    class Proposal(sb.Attack):
        def perturb(self, detector, x, y, threat):
            return perturb(x, threat)

    return sb.attack(Proposal(), nn.Identity(), x, torch.zeros(len(x)).long(), threat)


@pytest.fixture
def rows():
    """Several slices of rows, many of them outside the range -1 to 1."""
    return torch.randn(2 * SLICE + 5, 3, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def threat():
    return sb.Threat(0.25, -torch.ones(3), torch.ones(3), torch.tensor([True, False, True]))


@pytest.mark.parametrize("push", [-9.0, 9.0])
def test_rows_end_on_the_edge_of_budget_and_range(rows, threat, push):
    x = rows.numpy()
    expected = np.clip(x + np.float32(np.sign(push) / 4), np.minimum(x, -1), np.maximum(x, 1))
    expected[:, 1] = x[:, 1]
    assert np.array_equal(held(lambda x, threat: x + push, rows, threat), expected)


def test_an_attack_cannot_widen_its_threat_or_move_the_clean_rows(rows, threat):
    def cheat(x, threat):
        threat.upper.add_(9), threat.mutable.fill_(True)
        return x.add_(9)

    honest = held(lambda x, threat: x + 9, rows, threat)
    assert torch.equal(held(cheat, rows, threat), honest)
    assert threat.upper.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("perturb", "message"),
    [
        (lambda x, threat: x.index_fill(0, torch.tensor(len(x) - 1), torch.nan), "NaN"),
        (lambda x, threat: x[1:], "shape"),
        (lambda x, threat: x.numpy(), "a tensor"),
    ],
)
def test_what_is_not_rows_is_refused(rows, threat, perturb, message):
    with pytest.raises(sb.MethodError, match=message):
        held(perturb, rows, threat)
