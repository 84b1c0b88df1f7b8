"""Cisco's Joy, as LUFlow has it."""

from itertools import permutations

import sage_bench as sb
from sage_builtin.meters.tables import ANYTHING, IDENTITY, because

OWN, MORE = "old(payload)", "(payload - old(payload))"
BITS = "old(entropy * payload)"
UNWRAPPED = "sent_payload < 65536 and reply_payload < 65536 and entropy <= 8"
"""Joy divides its counts of each byte value by totals that wrap."""


def _wrapped(quantity: str, modulus: int) -> str:
    return f"max(min({quantity} - {modulus} * floor({quantity} / {modulus}), {modulus - 1}), 0)"


def _total_entropy() -> str:
    """With added bytes of `sent_filler` bits each, within what any real payload allows.

    They cost no more than repeats of its commonest byte do, and can be worth as much as copies of
    it, or as bytes that all differ.
    """
    mixing = " + ".join(f"{a} * log(1 + {b} / {a})" for a, b in permutations([OWN, MORE]))
    least = f"min(({mixing}) / log(2), {MORE} * entropy)"
    most = f"max(entropy, log(max({MORE}, 1)) / log(2))"
    return f"{BITS} + max({least}, {MORE} * min(sent_filler, {most}))"


def luflow() -> sb.Meter:
    """It counts payload in 16 bits and packets in 8, and ends a flow at about half a minute."""
    total, most = _total_entropy(), f"{BITS} + 8 * {MORE} + payload"
    counts = {
        f"{column}_{way}": (f"{end}_{quantity}", modulus)
        for way, end in (("out", "sent"), ("in", "reply"))
        for column, quantity, modulus in (
            ("bytes", "payload", 2**16),
            ("num_pkts", "packets", 2**8),
        )
    }
    return sb.Meter(
        name="joy",
        checked="source",
        moved={
            **{column: _wrapped(*count) for column, count in counts.items()},
            "duration": "seconds",
            "entropy": f"min(({total}) / payload, 8) if {UNWRAPPED} else {ANYTHING}",
            "total_entropy": f"{total} if {UNWRAPPED} else {ANYTHING}",
        },
        reads={quantity: column for column, (quantity, _) in counts.items()}
        | {"sent_filler": "min(round(entropy), 8)"},
        reach={
            "entropy": sb.Reach(low=f"{BITS} / payload", high=f"min(({most}) / payload, 8)"),
            "total_entropy": sb.Reach(low=BITS, high=most),
            "avg_ipt": sb.Reach(),
            "src_port": sb.Reach(high="65535", free=True),
        },
        fixed=because(IDENTITY, "proto src_ip dest_ip dest_port"),
        tcp='proto == "6"',
        allows=dict.fromkeys(["payload", "padding"], "not entropy > 8"),
        idle="10",
        timeout="30",
    )
