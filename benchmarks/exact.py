"""The exact worst case of a ReLU net by mixed-integer programming (Tjeng et al., ICLR 2019).

It shares no code with the battery or the certifier, so it can judge both.
"""

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import Tensor, nn

Layers = list[tuple[np.ndarray, np.ndarray]]
LEAD = 1e-6


def robust(net: nn.Sequential, lo: Tensor, hi: Tensor, y: int, seconds: float) -> bool | None:
    """Whether `net` answers `y` throughout one box, or None if `seconds` did not settle it."""
    layers = [
        (layer.weight.detach().double().numpy(), layer.bias.detach().double().numpy())
        for layer in net[::2]
    ]
    *hidden, (weight, bias) = layers
    verdict: bool | None = True
    for rival in set(range(len(bias))) - {y}:
        lead = (weight[[y]] - weight[[rival]], bias[[y]] - bias[[rival]])
        point = _counterexample([*hidden, lead], lo.double().numpy(), hi.double().numpy(), seconds)
        if point is None:
            continue
        if len(point) and net(torch.from_numpy(point).float().clamp(lo, hi)).argmax() != y:
            return False
        verdict = None
    return verdict


def _counterexample(
    layers: Layers, lo: np.ndarray, hi: np.ndarray, seconds: float
) -> np.ndarray | None:
    """The point of least output among those below `LEAD`; None if there is none, empty if unknown.

    The variables are the row, then an output and a switch for each ReLU that can be on or off.
    """
    *ranges, (least, _) = _ranges(layers, lo, hi)
    if least[0] > LEAD:
        return None
    size = len(lo) + 2 * sum(((low < 0) & (high > 0)).sum() for low, high in ranges)
    variable = np.eye(size)
    lower, upper, whole = np.zeros(size), np.ones(size), np.zeros(size)
    lower[: len(lo)], upper[: len(lo)] = lo, hi
    form, constant, used = variable[: len(lo)], np.zeros(len(lo)), len(lo)
    rows, limits = [], []
    for (weight, bias), (low, high) in zip(layers, ranges, strict=False):
        form, constant = weight @ form, weight @ constant + bias
        for unit in np.flatnonzero((low < 0) & (high > 0)):
            a, b, out, on = form[unit], constant[unit], variable[used], variable[used + 1]
            rows += [a - out, out - high[unit] * on, out - a - low[unit] * on]
            limits += [-b, 0, b - low[unit]]
            upper[used], whole[used + 1] = high[unit], 1
            form[unit], constant[unit], used = out, 0, used + 2
        form[high <= 0], constant[high <= 0] = 0, 0
    weight, bias = layers[-1]
    lead, offset = weight[0] @ form, weight[0] @ constant + bias[0]
    result = milp(
        lead,
        integrality=whole,
        bounds=Bounds(lower, upper),
        constraints=LinearConstraint(np.array([*rows, lead]), ub=[*limits, LEAD - offset]),
        options={"time_limit": seconds, "mip_rel_gap": 0},
    )
    if result.status == 2:
        return None
    return np.zeros(0) if result.x is None else result.x[: len(lo)]


def _ranges(layers: Layers, lo: np.ndarray, hi: np.ndarray) -> Layers:
    """The least and most of each layer's outputs, by linear bounds carried back to the row."""
    ranges: Layers = []
    for depth, (weight, bias) in enumerate(layers):
        form, constant = np.vstack([weight, -weight]), np.concatenate([bias, -bias])
        for (w, b), (low, high) in zip(layers[:depth][::-1], ranges[::-1], strict=True):
            below, above = (-low).clip(min=0), high.clip(min=0)
            chord = above / (above + below).clip(min=1e-300)
            constant = constant + form.clip(max=0) @ (chord * below)
            form = form.clip(max=0) * chord + form.clip(min=0) * (above > below)
            form, constant = form @ w, constant + form @ b
        least = constant + form.clip(min=0) @ lo + form.clip(max=0) @ hi
        ranges.append((least[: len(bias)], -least[len(bias) :]))
    return ranges
