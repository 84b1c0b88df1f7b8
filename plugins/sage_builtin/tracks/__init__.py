"""The built-in tracks."""

import sage_bench as sb
from sage_builtin.tracks.evasion.track import Evasion
from sage_builtin.tracks.published import Published
from sage_builtin.tracks.transfer import Transfer
from sage_builtin.tracks.white_box import WhiteBox
from sage_builtin.tracks.worst_case.track import WorstCase


@sb.hookimpl
def sage_tracks() -> dict[str, type[sb.Track]]:
    return {
        "transfer": Transfer,
        "published": Published,
        "white-box": WhiteBox,
        "worst-case": WorstCase,
        "evasion": Evasion,
    }
