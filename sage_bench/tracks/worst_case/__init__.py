"""The track that ranks: every system is attacked itself, and bounded from both sides."""

from sage_bench.tracks.worst_case.track import WorstCase

__all__ = ["WorstCase"]
