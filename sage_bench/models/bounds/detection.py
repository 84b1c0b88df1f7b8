"""Proofs that a detector's attack score stays above a threshold."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from sage_bench.errors import InputError
from sage_bench.models.bounds.intervals import UNIT
from sage_bench.models.bounds.proof import Proof, all_of, mixing_error, reached
from sage_bench.models.bounds.raw_trees import tree_proof
from sage_bench.models.bounds.structure import altered, hooked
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
    if members := reached(detector):  # a mixture's odds are at least the least of its members'
        goal = benign, _after_softmax(threshold, len(members))
        return all_of(members, box.lo[:, 0], lambda m, i: certify_detection(m, box.rows(i), *goal))
    if type(detector) is Shifted and not altered(detector) and not hooked():
        if np.delete(detector.shift, benign).any():
            return None
        shift = float(detector.shift[benign])
        threshold = _after_softmax(threshold + shift) + 8 * UNIT * abs(shift)
        return certify_detection(detector.detector, box, benign, threshold)
    if trees := tree_proof(detector):
        return trees.detects(box, benign, threshold)
    proof = Proof.of(detector, torch.cat(box)[:: 1 + len(box.lo) // 1024])
    if proof is None:
        return None
    if proof.closing is nn.Softmax:
        threshold = _odds_of_probabilities(threshold + 64 * UNIT, proof.classes)
    return proof.detects(box, benign, _after_softmax(threshold) if proof.closing else threshold)


def _after_softmax(threshold: float, mixed: int = 0) -> float:
    """The log-odds that stay above `threshold` through float32's log-softmax, and its mixing."""
    return threshold + mixing_error(threshold, mixed)


def _odds_of_probabilities(threshold: float, classes: int) -> float:
    """The log-odds above which scores that are probabilities have an attack score above this.

    With a benign probability p, that score is at least log(others) + (1 - p) / others - p.
    """
    others = classes - 1
    most = (math.log(others) + 1 / others - threshold) / (1 + 1 / others)
    return 1e39 if most <= 0 else -1e39 if most >= 1 else math.log((1 - most) / most)
