"""Proofs that no row of a box changes a detector's answer, computed by the harness itself."""

from sage_bench.models.bounds.proof import Proof, certify, proven_radius

__all__ = ["Proof", "certify", "proven_radius"]
