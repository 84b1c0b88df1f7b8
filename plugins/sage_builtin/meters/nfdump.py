"""What nfdump prints, and the captures that it is made from."""

import sage_bench as sb
from sage_builtin.meters.captures import CAPTURES

QUIRKS = [
    sb.Summary(
        title="summary",
        names="flows,bytes,packets,avg_bps,avg_pps,avg_bpp",
        numbers=r"[\d.]+(,[\d.]+){5}",
    ),
    CAPTURES,
]
