"""Refusing a detector whose answer to a row is not a matter of that row alone."""

from __future__ import annotations

import pickle

import cloudpickle
import torch
from torch import Tensor, nn

from sage_bench.errors import MethodError
from sage_bench.models.detectors import predict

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
    """Begun before the detector has seen any test row.

    It is shown every row's `attacked` copies first, so whatever it remembers counts against it.
    """

    def __init__(self, detector: nn.Module, attacked: Tensor):
        self.detector, self.probes = detector, _few(attacked, ROWS)
        self.unused = cloudpickle.dumps(detector)
        predict(detector, attacked)
        self.at_first = _answers(detector, self.probes, len(self.probes))

    def check_batches(self, attacked: Tensor, clean: Tensor) -> None:
        """Ask about the same rows in other company: reordered, sorted, doubled, few, alone."""
        x = _few(torch.stack([attacked, clean], 1), ROWS // 2).flatten(0, 1)
        rows = torch.arange(len(x), device=x.device)
        together = _answers(self.detector, x, len(x))
        trials = [
            (rows.flip(0), len(x)),
            (together[0].argsort(stable=True), 32),
            (rows[::2], len(x)),
            (rows[:: 2 * (len(x) // (2 * SINGLE_ROWS)) + 1], 1),
            (rows.repeat(16), 16 * len(x)),
        ]
        for chosen, size in trials:
            _require_same(together[:, chosen], self.detector, x[chosen], size, BATCH)

    def check_history(self, clean: Tensor) -> None:
        """After the battery: the first answers still hold, and an unused copy agrees."""
        _require_same(self.at_first, self.detector, self.probes, len(self.probes), HISTORY)
        for x in _few(clean, ROWS), self.probes.lerp(self.probes.roll(1, 0), 1e-3):
            unused = _answers(pickle.loads(self.unused), x, len(x))
            _require_same(unused, self.detector, x, len(x), HISTORY)


def _few(rows: Tensor, most: int) -> Tensor:
    return rows[:: 1 + len(rows) // most]


def _answers(detector: nn.Module, x: Tensor, size: int, draws: int = DRAWS) -> Tensor:
    """`(draws, n)`, asked in batches of `size`."""
    batches = x.split(size)
    return torch.stack([torch.cat([predict(detector, b) for b in batches]) for _ in range(draws)])


def _require_same(before: Tensor, detector: nn.Module, x: Tensor, size: int, fault: str) -> None:
    """Each row must sooner or later get an answer that it got `before`.

    Rounding may tip one row in some hundreds, which lies on an edge.
    """
    changed = torch.ones_like(before[0], dtype=torch.bool)
    for _ in range(DRAWS):
        changed &= (before != _answers(detector, x, size, draws=1)).all(0)
        if changed.sum() <= len(changed) // 200:
            return
    raise MethodError(fault)
