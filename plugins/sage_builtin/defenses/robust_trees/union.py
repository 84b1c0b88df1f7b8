"""Sharing one false-alarm rate among detectors, any of which may raise the alarm."""

from typing import NamedTuple

import numpy as np

SHARES = (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
"""The parts of the false alarms that a member may be given."""
DRIFT = (0.5, 0.75, 1, 1.25)
"""The union is judged at these multiples of its target, since other rows will set its threshold."""
ROOM = (2, 1, 0.5)
"""The margins by which a threshold is raised, where that costs next to nothing."""
GAIN = 2e-4
"""The least share of the attacks for which a change is made."""


class Scored(NamedTuple):
    scores: np.ndarray
    """`(members, rows)`."""
    weight: np.ndarray
    """`(rows,)`, with a sum of 1."""


def thresholds(attacks: Scored, benign: Scored, false_alarms: float) -> np.ndarray:
    """Each member's threshold, so that the union detects most. One that adds nothing has infinity.

    From the best member alone, the one change of a threshold that gains most is made, again and
    again. All thresholds then move together until the union meets its target.
    """
    rates = false_alarms * np.array(SHARES)
    choices = [[np.inf, *np.unique(_spared(own, benign.weight, rates))] for own in benign.scores]

    def excess(rows: Scored, cuts: np.ndarray) -> np.ndarray:
        return (rows.scores - cuts[:, None].astype(np.float32)).max(0)

    def detected(cuts: np.ndarray) -> float:
        if np.isinf(cuts).all():
            return -1.0
        limits = _spared(excess(benign, cuts), benign.weight, false_alarms * np.array(DRIFT))
        scores = excess(attacks, cuts)
        found = np.mean([attacks.weight @ (scores > limit) for limit in limits])
        return float(found - GAIN * np.isfinite(cuts).sum())

    members = np.arange(len(choices))
    best = max((np.where(members == k, choices[k][1], np.inf) for k in members), key=detected)
    while True:
        changes = (np.where(members == k, cut, best) for k in members for cut in choices[k])
        changed = max(changes, key=detected)
        if detected(changed) <= detected(best):
            break
        best = changed
    # A block of benign ties just under one threshold would keep all the others from falling.
    for k in members:
        floor = detected(best) - GAIN
        raised = (best + (members == k) * room for room in ROOM)
        best = next((cuts for cuts in raised if detected(cuts) >= floor), best)
    scores = excess(benign, best)
    return best + _spared(scores, benign.weight, np.array([false_alarms])).item()


def _spared(scores: np.ndarray, weight: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """For each rate, the least score that at most this share of the rows exceed."""
    order = np.argsort(-scores)
    passed = weight[order].cumsum().searchsorted(rates, side="right")
    return scores[order[np.minimum(passed, len(order) - 1)]]
