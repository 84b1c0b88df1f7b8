"""Looking inside a detector for nets and trees that are worth attacking.

A part only proposes points. The whole system judges them, so a false part costs time alone.
"""

from __future__ import annotations

from torch import Tensor, nn

from sage_bench.models.bounds.raw_trees import tree_proof
from sage_bench.models.bounds.structure import altered
from sage_bench.models.bounds.trees import TreeProof
from sage_bench.models.detectors import scores
from sage_bench.models.gradients.objectives import margin
from sage_bench.models.gradients.signed import slope
from sage_bench.models.layers import Quantise, Ramps

MOST_PARTS = 16


class Detached(nn.Module):
    """A detector whose gradient is 0, and which is never asked with gradients on."""

    def __init__(self, detector: nn.Module):
        super().__init__()
        self.detector = detector

    def forward(self, x: Tensor) -> Tensor:
        return scores(self.detector, x.detach()) + 0 * x[:, :1]


def transparent(detector: nn.Module) -> bool:
    """Whether it runs no code but torch's and the harness's own layers."""
    return all(
        type(part) in (Quantise, Ramps, getattr(nn, type(part).__name__, None))
        and not altered(part)
        for part in detector.modules()
    )


def flat_share(model: nn.Module, x: Tensor, y: Tensor) -> float:
    """The share of rows at which the margin has no gradient."""
    try:
        gradient = slope(model, x, margin(y)).gradient
    except Exception:  # code that leaves torch may raise anything when gradients are on
        return 1.0
    return (gradient == 0).all(1).float().mean().item()


def nets(detector: nn.Module, x: Tensor, y: Tensor, classes: int) -> list[nn.Module]:
    """The innermost nets within a detector that give differentiable class scores for rows `x`."""
    if isinstance(detector, nn.Sequential) and transparent(detector):
        return []
    found = []
    for child in detector.children():
        if inner := nets(child, x, y, classes):
            found += inner
        elif _scores_rows(child, x, classes) and flat_share(child, x, y) < 1:
            found.append(child)
    return found[:MOST_PARTS]


def trees(detector: nn.Module, x: Tensor, classes: int) -> list[TreeProof]:
    """The tree ensembles that a detector is or holds, and that give class scores for rows `x`."""
    if (proof := tree_proof(detector)) is not None:
        return [proof] if _scores_rows(detector, x, classes) else []
    return [found for part in detector.children() for found in trees(part, x, classes)][:MOST_PARTS]


def _scores_rows(module: nn.Module, x: Tensor, classes: int) -> bool:
    try:
        return scores(module, x).shape[1] == classes
    except Exception:  # most inner modules are not made to be given rows
        return False
