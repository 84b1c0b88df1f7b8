"""The accuracy that no detector can exceed (Bhagoji et al., "Lower Bounds on Adversarial
Robustness from Optimal Transport", NeurIPS 2019)."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow
from torch import Tensor

from sage_bench.threats.threat import Threat

UNITS = 2**30
"""Flows are counted in whole parts of the total weight."""


def collisions(x: Tensor, y: Tensor, threats: list[Threat]) -> list[Tensor]:
    """For each threat, the pairs `(m, 2)` of rows of different classes whose balls meet."""
    reach = 2 * max(threat.eps for threat in threats) + 1e-4 * (1 + x.abs().amax(1))
    regions: list[Any] = [threat.region(x) for threat in threats]
    found: list[list[Tensor]] = [[y.new_zeros(0, 2)] for _ in threats]
    for k in y.unique()[:-1]:
        others = (y > k).nonzero()[:, 0]
        for rows in (y == k).nonzero()[:, 0].split(max(1, 2**18 // len(others))):
            near = torch.cdist(x[rows], x[others], p=torch.inf) <= reach[rows, None]
            i, j = near.nonzero().T
            i, j = rows[i], others[j]
            for region, pairs in zip(regions, found, strict=True):
                first, second = region.rows(i), region.rows(j)
                shared = first.between(second)
                meet = first.contains(shared) & second.contains(shared)
                pairs.append(torch.stack([i[meet], j[meet]], 1))
    return [torch.cat(pairs) for pairs in found]


def ceiling(pairs: Tensor, weights: np.ndarray) -> float:
    """The largest share of the rows' `weights` that can be right if one row of each pair is not.

    The weight lost is at least half the maximum flow through the pairs' bipartite double cover,
    and with two classes exactly that. Capacities are rounded down, which keeps the bound sound.
    """
    n = len(weights)
    room = np.floor(weights / weights.sum() * UNITS).astype(np.int32)
    i, j = torch.cat([pairs, pairs.flip(1)]).cpu().numpy().T
    rows, source, sink = np.arange(n), 2 * n, 2 * n + 1
    tails = np.concatenate([np.full(n, source), i, n + rows]).astype(np.int32)
    heads = np.concatenate([rows, n + j, np.full(n, sink)]).astype(np.int32)
    graph = csr_array((np.concatenate([room, room[i], room]), (tails, heads)), (sink + 1, sink + 1))
    return float(1 - maximum_flow(graph, source, sink).flow_value / (2 * UNITS))
