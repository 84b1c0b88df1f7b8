"""What nfdump prints."""

import sage_bench as sb

QUIRKS = [
    sb.Summary(
        title="summary",
        names="flows,bytes,packets,avg_bps,avg_pps,avg_bpp",
        numbers=r"[\d.]+(,[\d.]+){5}",
    ),
]
