"""Proofs that a detector's attack score stays above a threshold."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from sage_bench.errors import InputError
from sage_bench.models.bounds.intervals import UNIT
from sage_bench.models.bounds.proof import Proof
from sage_bench.models.bounds.structure import altered, hooked
from sage_bench.models.bounds.trees import TreeProof
from sage_bench.models.detectors import Routed
from sage_bench.models.operating_point import Shifted
from sage_bench.threats.regions import Box


@torch.no_grad()
def certify_detection(
    detector: nn.Module, box: Box, benign: int, threshold: float
) -> Tensor | None:
    """Whether the attack score is provably above `threshold` throughout each box, `(n,)`.

    False means not proven. None means that the harness cannot bound the detector.
    """
    if math.isnan(threshold):
        raise InputError("a threshold cannot be NaN.")
    threshold = min(max(float(threshold), -1e39), 1e39)  # beyond every attack score
    if type(detector) is Routed and not altered(detector) and not hooked():
        return _every_member(detector, box, benign, threshold)
    if type(detector) is Shifted and not altered(detector) and not hooked():
        if np.delete(detector.shift, benign).any():
            return None
        shift = float(detector.shift[benign])
        threshold = _after_softmax(threshold + shift) + 8 * UNIT * abs(shift)
        return certify_detection(detector.detector, box, benign, threshold)
    if trees := TreeProof.of(detector):
        return trees.detects(box, benign, threshold)
    proof = Proof.of(detector, torch.cat(box)[:: 1 + len(box.lo) // 1024])
    if proof is None:
        return None
    if proof.closing is nn.Softmax:
        threshold = _odds_of_probabilities(threshold + 64 * UNIT, proof.classes)
    return proof.detects(box, benign, _after_softmax(threshold) if proof.closing else threshold)


def _every_member(routed: Routed, box: Box, benign: int, threshold: float) -> Tensor | None:
    """The odds of a mixture of probabilities are at least the least of its members' odds."""
    proven = torch.ones_like(box.lo[:, 0], dtype=torch.bool)
    threshold = _after_softmax(threshold, len(routed.reach))
    for k in routed.reach:
        rows = proven.nonzero()[:, 0] if proven.any() else proven[:1].long() * 0
        found = certify_detection(routed.members[k], box.rows(rows), benign, threshold)
        if found is None:
            return None
        proven[rows] &= found
    return proven


def _after_softmax(threshold: float, mixed: int = 0) -> float:
    """The log-odds that stay above `threshold` through float32's log-softmax, and its mixing."""
    weights = 104 * (mixed > 1)  # the log of the least weight that float32 holds
    return threshold + 8 * UNIT * (2 + mixed) * (abs(threshold) + 8 + weights)


def _odds_of_probabilities(threshold: float, classes: int) -> float:
    """The log-odds above which scores that are probabilities have an attack score above this.

    With a benign probability p, that score is at least log(others) + (1 - p) / others - p.
    """
    others = classes - 1
    most = (math.log(others) + 1 / others - threshold) / (1 + 1 / others)
    return 1e39 if most <= 0 else -1e39 if most >= 1 else math.log((1 - most) / most)
