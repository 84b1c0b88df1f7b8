"""The evaluation protocols, by the name that a suite's `[tracks]` gives them."""

from sage_bench.evaluation.track import Track
from sage_bench.tracks.evasion import Evasion
from sage_bench.tracks.published import Published
from sage_bench.tracks.transfer import Transfer
from sage_bench.tracks.worst_case import WorstCase

TRACKS: dict[str, type[Track]] = {
    "transfer": Transfer,
    "published": Published,
    "worst-case": WorstCase,
    "evasion": Evasion,
}
