"""Generated flows, for trying the toolkit without a download."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeInt

import sage_bench as sb
from sage_builtin.datasets.official import Target
from sage_builtin.meters.choice import Given, constraints_for
from sage_builtin.meters.generated import synthetic

if TYPE_CHECKING:
    import pandas as pd

SHARES = {"normal": 0.55, "flood": 0.2, "scan": 0.12, "exploit": 0.1, "exfiltration": 0.03}
SERVICES = {"http": "tcp", "mqtt": "tcp", "modbus": "tcp", "ssh": "tcp", "dns": "udp", "-": "icmp"}
STYLES = 2
"""Each class is a mixture of this many kinds of flow."""


class Synthetic(sb.Dataset):
    """Seeded flow-like rows: heavy tails, categories, rare classes and related columns.

    Sizes and times tell the classes apart well, but are so heavy-tailed that a tenth of a standard
    deviation hides them. TTLs and connection counts tell less and are hard to hide. So a defense
    has accuracy to trade for robustness. Scores on it say nothing about real traffic.
    """

    generated = True

    rows: int = Field(default=6000, ge=200, le=20_000_000)
    """How many flows to generate."""
    target: Target = "two-class"
    """Tell attacks from normal flows, or also the four kinds of attack from each other."""
    seed: NonNegativeInt = 0
    """Picks the rows. The suite's seeds only split them."""
    constraints: Given = "auto"
    """What a sender may do, as for `table`."""

    def files(self, folder: Path) -> list[Path]:
        return []

    def load(self, folder: Path) -> sb.Table:
        frame = flows(self.rows, self.seed)
        two = self.target == "two-class"
        frame["label"] = frame["kind"].where(frame["kind"] == "normal", "attack")
        return sb.Table(
            frame if two else frame.drop(columns="label"),
            label="label" if two else "kind",
            benign="normal",
            attack_type="kind",
            synthetic=True,
            constraints=constraints_for(frame, self.constraints, [], sb.Sender(meter=synthetic())),
        )


def flows(rows: int, seed: int) -> pd.DataFrame:
    """Draw flows. The classes' profiles are the same for every seed."""
    import numpy as np
    import pandas as pd

    profiles, random = np.random.default_rng(7), np.random.default_rng(seed)
    edges = np.cumsum(list(SHARES.values()))
    kind = random.permutation(np.searchsorted(edges, (np.arange(rows) + 0.5) / rows))
    style = kind * STYLES + random.integers(STYLES, size=rows)

    def trait(gap: float) -> np.ndarray:
        """Unit noise around a centre for each style; the centres spread by `gap`."""
        return profiles.normal(0, gap, len(SHARES) * STYLES)[style] + random.normal(size=rows)

    def tail(median: float, gap: float = 1.5) -> np.ndarray:
        """A log-normal trait, far larger on one row in fifty."""
        burst = np.where(random.random(rows) < 0.02, random.uniform(2, 5, rows), 0)
        return median * np.exp(0.4 * trait(gap) + burst)

    service = np.array(list(SERVICES))[np.argmax([trait(0.5) for _ in SERVICES], axis=0)]
    proto = pd.Series(service).map(SERVICES).to_numpy()
    answered = trait(0.6) > -1.2
    handshake = answered & (proto == "tcp")
    src_packets = np.ceil(tail(8)).astype(int)
    dst_packets = np.ceil(tail(6)).astype(int) * answered
    src_bytes = (src_packets * (40 + tail(30)).clip(max=1500)).astype(int)
    dst_bytes = (dst_packets * (40 + tail(60)).clip(max=1500)).astype(int)
    syn_ack, ack_data = (tail(0.01).round(6) * handshake for _ in range(2))
    duration = (syn_ack + ack_data + tail(0.5)).round(6)
    return pd.DataFrame(
        {
            "proto": proto,
            "service": service,
            "state": np.where(answered, np.where(trait(0.6) > -1, "closed", "reset"), "no-reply"),
            "duration": duration,
            "src_packets": src_packets,
            "dst_packets": dst_packets,
            "src_bytes": src_bytes,
            "dst_bytes": dst_bytes,
            "src_mean": src_bytes / src_packets,
            "dst_mean": dst_bytes / np.maximum(dst_packets, 1),
            "rate": (src_packets + dst_packets) / duration,
            "src_loss": random.binomial(src_packets, 0.1 / (1 + np.exp(-trait(1)))),
            "src_jitter": tail(5).round(3),
            "syn_ack": syn_ack,
            "ack_data": ack_data,
            "rtt": syn_ack + ack_data,
            "src_ttl": (96 + 20 * trait(0.9)).clip(1, 255).astype(int),
            "dst_ttl": (64 + 10 * trait(0.6)).clip(1, 255).astype(int) * answered,
            "host_flows": (30 + 7 * trait(0.9)).clip(1, 100).astype(int),
            "service_flows": (20 + 5 * trait(0.9)).clip(1, 100).astype(int),
            "kind": np.array(list(SHARES))[kind],
        }
    )
