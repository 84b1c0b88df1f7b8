"""Refusing a detector whose answer to a row is not a matter of that row alone."""

from __future__ import annotations

import pickle
from collections.abc import Callable

import cloudpickle
import torch
from torch import Tensor, nn

from sage_bench.detectors import predict
from sage_bench.errors import MethodError
from sage_bench.tracks.worst_case.arena import Arena

ROWS = 256
SINGLE_ROWS = 24
DRAWS = 16
"""Two runs of this many draws from one distribution share no answer less than once in 10**9."""

BATCH = (
    "The detector's answer for a row depends on the other rows in its batch, so it has no worst "
    "case. Score each row on its own: put batch norm in eval mode, and take no statistic over rows."
)
HISTORY = (
    "The detector's answer for a row depends on what it was asked before, so it has no worst "
    "case. Keep no state between calls."
)


class Audit:
    """Begun before the detector has seen any test row, with `probes` that are attacked rows."""

    def __init__(self, detector: nn.Module, probes: Tensor):
        self.detector, self.probes = detector, probes[:: 1 + len(probes) // ROWS]
        self.unused = cloudpickle.dumps(detector)
        self.at_first = _drawn(lambda: predict(detector, self.probes), DRAWS)

    def check_batches(self, attacked: Tensor, clean: Tensor, random: bool) -> None:
        """Ask about the same rows in other company: reordered, sorted, doubled, few, alone."""
        every = 1 + len(clean) // (ROWS // 2)
        x = torch.stack([attacked[::every], clean[::every]], 1).flatten(0, 1)
        draws = DRAWS if random else 1

        def in_batches(rows: Tensor, size: int) -> Tensor:
            batches = x[rows].split(size)
            return _drawn(lambda: torch.cat([predict(self.detector, b) for b in batches]), draws)

        rows = torch.arange(len(x), device=x.device)
        together = in_batches(rows, len(x))
        trials = [
            (rows.flip(0), len(x)),
            (together[0].argsort(stable=True), 32),
            (rows[::2], len(x)),
            (rows[:: 2 * (len(x) // (2 * SINGLE_ROWS)) + 1], 1),
            (rows.repeat(1 if random else 16), 16 * len(x)),
        ]
        for chosen, size in trials:
            _require_same(together[:, chosen], in_batches(chosen, size), BATCH)

    def check_history(self, arena: Arena) -> None:
        """After the battery: the first answers still hold, and an unused copy gives the last."""
        draws = DRAWS if arena.system.random else 1
        now = _drawn(lambda: predict(self.detector, self.probes), draws)
        _require_same(self.at_first, now, HISTORY)
        unused = pickle.loads(self.unused)
        fresh = self.probes.lerp(self.probes.roll(1, 0), 1e-3)
        before = _drawn(lambda: predict(unused, fresh), draws)
        _require_same(before, _drawn(lambda: predict(self.detector, fresh), draws), HISTORY)


def _drawn(ask: Callable[[], Tensor], draws: int) -> Tensor:
    return torch.stack([ask() for _ in range(draws)])


def _require_same(first: Tensor, second: Tensor, message: str) -> None:
    """Answers are `(draws, n)`. Rounding may tip one row in some hundreds that lies on an edge."""
    changed = ~(first[:, None] == second).flatten(0, 1).any(0)
    if changed.sum() > len(changed) // 200:
        raise MethodError(message)
