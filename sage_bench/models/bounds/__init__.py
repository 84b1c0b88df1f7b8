"""Proofs that no row of a box changes a detector's answer, computed by the harness itself."""

from sage_bench.models.bounds.proof import Proof, certify, is_bounded, proven_radius

__all__ = ["Proof", "certify", "is_bounded", "proven_radius"]
