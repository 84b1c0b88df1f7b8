"""Certificates and proven radii."""

from __future__ import annotations

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sage_bench.models.bounds.crown import WIDEST, linear_margins
from sage_bench.models.bounds.intervals import UNIT, interval_margins
from sage_bench.models.bounds.raw_trees import tree_proof
from sage_bench.models.bounds.structure import altered, hooked, read
from sage_bench.models.detectors import Routed, attack_score, evaluating, predict
from sage_bench.threats.regions import Ball, Box, Region
from sage_bench.threats.threat import Threat

LEAD = 1e-5
"""The margin that a proof must show: enough that a closing softmax cannot round it to a tie."""

CELLS = 2**21
"""About the most numbers in one working tensor."""


class Proof(nn.Module):
    """The harness's own copy of a detector's layers. Its methods can be traced for export."""

    def __init__(self, layers: list[nn.Module], closing: type | None = None):
        super().__init__()
        self.layers, self.closing = nn.ModuleList(layers), closing

    @classmethod
    def of(cls, detector: nn.Module, x: Tensor) -> Proof | None:
        """None unless the detector is linear layers and monotone maps. `x` are sample rows."""
        with evaluating(detector):
            found = read(detector, x)
        return None if found is None else cls(*found).eval()

    @property
    def classes(self) -> int:
        return len(self.layers[-1].get_parameter("bias"))

    def forward(self, lo: Tensor, hi: Tensor, y: Tensor, lead: float = 0) -> Tensor:
        """Whether intervals prove the answer `y` for every row from `lo` to `hi`, `(n,)`."""
        box = Box(lo.double(), hi.double())
        return _leads(interval_margins(self.layers, box, y, rounding=True), lead)

    def detects(self, box: Box, benign: int, threshold: float) -> Tensor:
        """Whether the layers' attack score is above `threshold` throughout each box, `(n,)`."""
        *hidden, last = self.layers
        last = copy.deepcopy(last)  # negated, its margins are the other classes' leads over benign
        for part in last.parameters():
            part.neg_()
        layers, box = [*hidden, last], box.double()
        y = torch.full_like(box.lo[:, 0], benign, dtype=torch.long)
        proven, hopeful = y < 0, y < 0

        def above(leads: Tensor) -> Tensor:
            leads = leads.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
            return attack_score(leads.index_fill(1, y[:1], 0), benign) > threshold + LEAD

        for rows in self.batches(torch.arange(len(y), device=y.device)):
            proven[rows] = above(interval_margins(layers, box.rows(rows), y[rows], rounding=True))
            low, high = (interval_margins(layers, Box(e, e), y[rows]) for e in box.rows(rows))
            hopeful[rows] = above(low) & above(high)
        for rows in self.batches((hopeful & ~proven).nonzero()[:, 0], WIDEST):
            proven[rows] = above(linear_margins(layers, box.rows(rows), y[rows]))
        return proven

    def radius(self, x: Tensor, y: Tensor, threat: Threat, halvings: int = 10) -> Tensor:
        """The largest epsilon up to `threat.eps` at which intervals prove `y`, `(n,)`, or 0."""
        proven, step = torch.zeros_like(x[:, :1]), threat.eps
        for _ in range(halvings + 1):
            trial = (proven + step).clamp(max=threat.eps)
            proven = torch.where(self(*threat.at(trial).box(x), y)[:, None], trial, proven)
            step /= 2
        return proven[:, 0]

    def batches(self, rows: Tensor, cells: int = 1) -> tuple[Tensor, ...]:
        """Indices in batches small enough for `cells` copies of the widest layer."""
        shapes = [layer.weight.shape for layer in self.layers if isinstance(layer, nn.Linear)]
        widest = max(shapes[-1][0] ** 2, *map(max, shapes))
        return rows.split(max(1, CELLS // (widest * cells))) if len(rows) else ()


@torch.no_grad()
def certify(detector: nn.Module, region: Region, y: Tensor) -> Tensor | None:
    """Whether the detector provably answers `y` throughout each row's region, `(n,)`.

    False means not proven. None means that the harness cannot bound the detector.
    """
    return _certify(detector, region if isinstance(region, Ball) else region.outer_box(), y, 0)


def is_bounded(detector: nn.Module, x: Tensor) -> bool:
    """Whether it is a net or trees that the harness can read, or routes only to such."""
    if members := reached(detector):
        return all(is_bounded(member, x) for member in members)
    return tree_proof(detector) is not None or Proof.of(detector, x) is not None


def reached(detector: nn.Module) -> list[nn.Module]:
    """The members that a selector can route to. Empty unless it is sure only to mix them."""
    if type(detector) is not Routed or altered(detector) or hooked():
        return []
    return [detector.members[k] for k in detector.reach]


def _certify(detector: nn.Module, region: Box | Ball, y: Tensor, lead: float) -> Tensor | None:
    """`lead` is by how much `y` must be highest, for the sake of a selector's own rounding."""
    if members := reached(detector):
        lead = mixing_error(0, len(members)) + lead
        return all_of(members, y, lambda m, rows: _certify(m, region.rows(rows), y[rows], lead))
    if trees := tree_proof(detector):
        return trees.answers(region, y, lead)
    box = region.outer_box()
    proof = Proof.of(detector, torch.cat(box)[:: 1 + len(y) // 1024])
    if proof is None:
        return None
    if proof.closing is nn.Softmax:  # probabilities differ by less than their logs do
        lead *= 2 * proof.classes
    proven = torch.zeros_like(y, dtype=torch.bool)
    low, high = (predict(detector, region.clamp(edge)) == y for edge in box)
    hopeful = (low & high).nonzero()[:, 0]
    for rows in proof.batches(hopeful):
        proven[rows] = proof(*box.rows(rows), y[rows], lead)
    for rows in proof.batches(hopeful[~proven[hopeful]], WIDEST):
        doubled = region.rows(rows).double()
        proven[rows] = _leads(linear_margins(list(proof.layers), doubled, y[rows]), lead)
    return proven


def all_of(
    members: list[nn.Module], like: Tensor, prove: Callable[[nn.Module, Tensor], Tensor | None]
) -> Tensor | None:
    """The rows that `prove(member, rows)` proves for every member; None if it cannot bound one."""
    proven = torch.ones_like(like, dtype=torch.bool)
    for member in members:
        rows = proven.nonzero()[:, 0] if proven.any() else proven[:1].long()
        if (found := prove(member, rows)) is None:
            return None
        proven[rows] &= found
    return proven


def mixing_error(size: float, members: int = 0) -> float:
    """The most that log-odds of this size lose to float32's log-softmax, and to mixing members."""
    weights = 104 * (members > 1)  # the log of the least weight that float32 holds
    return 8 * UNIT * (2 + members) * (abs(size) + 8 + weights)


@torch.no_grad()
def proven_radius(detector: nn.Module, x: Tensor, threat: Threat) -> Tensor | None:
    """For each row, an epsilon up to `threat.eps` within which its answer cannot change, `(n,)`.

    It is the largest that intervals prove, to a thousandth of `threat.eps`. None unless it is a net
    that the harness can read.
    """
    proof = Proof.of(detector, x[:2048])
    if proof is None:
        return None
    radius, y = x.new_zeros(len(x)), predict(detector, x)
    for rows in proof.batches(torch.arange(len(x), device=x.device)):
        radius[rows] = proof.radius(x[rows], y[rows], threat)
    return radius


def _leads(margins: Tensor, lead: float) -> Tensor:
    """Whether every margin is safely positive, but for the true class's own, which is 0."""
    return (margins > LEAD + lead).sum(1) == margins.shape[1] - 1
