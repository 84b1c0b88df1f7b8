"""What an operator faces: malicious rows, changed only as a sender can, to pass as benign."""

from sage_bench.tracks.evasion.track import Evasion

__all__ = ["Evasion"]
