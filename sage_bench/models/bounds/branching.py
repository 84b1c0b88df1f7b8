"""Branch and bound over sums of trees.

A box is bounded by the least leaf that each tree has in it (Chen et al., "Robustness Verification
of Tree-based Models", NeurIPS 2019). Where that settles nothing, the box is halved at the cut over
which those leaves disagree most. Each half keeps only the nodes that are still open in it, and
shares with its parent every subtree that does not read the feature that was cut.

Cuts are numbered by feature and then by threshold. A cell lies in a bin, which is the number of
the first cut that sends it left.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

PROVEN, UNDECIDED, REFUTED = 1, 0, -1
DEEPEST = 512
"""The most cuts between a box and one of its parts."""
CUT, LEFT, RIGHT, FEATURE = range(4)
EVERY = np.uint64(2**64 - 1)
RUN = 16
"""The cuts that share one mark of having been touched."""


class Claim(NamedTuple):
    """That `sum[0] + log(sum over classes of exp(their highest sum))` is above 0.

    Sum 0 has no class. Where it is the only one, the second term is left out.
    """

    roots: np.ndarray
    owner: np.ndarray
    """The sum that each tree adds to."""
    start: np.ndarray
    """Each sum's constant."""
    classes: np.ndarray
    """Each sum's class. Those of one class follow each other."""


class Pool(NamedTuple):
    """The trees' own nodes, and after them room for those of one row's boxes."""

    links: np.ndarray
    """`(nodes, 4)`: the cut, negative at a leaf, the children, and the cut's feature."""
    least: np.ndarray
    """The least leaf below each node."""
    reads: np.ndarray
    """A bit for each feature that is read below a node, modulo 64. All, in the trees' own nodes."""
    own: int
    height: int
    features: np.ndarray
    """Each cut's feature."""
    cuts: np.ndarray
    """Each cut's threshold."""


class Rows(NamedTuple):
    """Boxes, in bins, `(n, features)`, and the L2 balls that they are cut down to."""

    lo: np.ndarray
    hi: np.ndarray
    home: np.ndarray
    """The bins of the centres, from which a counterexample strays no more than it has to."""
    centre: np.ndarray
    radius: np.ndarray


@numba.njit(nogil=True, cache=True)
def decide(pool: Pool, claim: Claim, rows: Rows, effort: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's verdict, and where it is `REFUTED`, the bins of a counterexample.

    `effort` is the most nodes that are visited for a row, beyond those of its first bound.
    """
    links, least, reads = pool.links, pool.least, pool.reads
    count, width = rows.lo.shape
    verdicts, points = np.zeros(count, np.int8), rows.home.copy()
    roots = np.empty((DEEPEST, len(claim.roots)), np.int32)
    lo, hi = np.empty((DEEPEST, width), np.int32), np.empty((DEEPEST, width), np.int32)
    tops, cuts = np.empty(DEEPEST, np.int64), np.empty(DEEPEST, np.int64)
    lefts, tried = np.empty(DEEPEST, np.bool_), np.empty(DEEPEST, np.bool_)
    stack, sums = np.empty((pool.height + 1, 2), np.int32), claim.start.copy()
    wants, marks = (
        np.zeros((len(pool.cuts) + RUN, 2)),
        np.zeros(len(pool.cuts) // RUN + 1, np.bool_),
    )
    touched, shares = np.empty(len(pool.cuts), np.int64), claim.start.copy()
    for row in range(count):
        lo[0], hi[0], point = rows.lo[row], rows.hi[row], points[row]
        depth, top, spent, changed = 0, pool.own, 0, EVERY
        while True:
            above, own, holds = claim.roots if depth == 0 else roots[depth - 1], roots[depth], True
            if _shrink(pool, rows, row, lo[depth], hi[depth]):
                before = top
                top = _restrict(
                    links, least, reads, above, own, lo[depth], hi[depth], changed, top, stack
                )
                if top < 0:
                    break
                spent += (top - before + len(own)) * (depth > 0)
                sums[:] = claim.start
                for tree, node in enumerate(own):
                    sums[claim.owner[tree]] += least[node]
                holds = _value(sums, claim.classes) > 0
            if holds:
                while depth and tried[depth - 1]:
                    depth -= 1
                if depth == 0:
                    verdicts[row] = PROVEN
                    break
                depth -= 1
                tried[depth], lefts[depth], top = True, not lefts[depth], tops[depth]
            else:
                _shares(sums, shares)
                wanted = _wants(links, least, own, claim.owner, shares, wants, marks, touched)
                for f in range(width):
                    point[f] = min(max(rows.home[row, f], lo[depth, f]), hi[depth, f])
                cut, left = _choose(pool.features, touched[:wanted], wants, point)
                spent += 4 * wanted
                if _distance(pool, rows, row, point) > rows.radius[row] ** 2:
                    cut, left = _farthest(pool, rows, row, lo[depth], hi[depth], point)
                elif not _value_at(links, least, own, claim, point, sums) > 0:
                    verdicts[row] = REFUTED
                    break
                if cut < 0 or spent > effort or depth + 1 == DEEPEST:
                    break
                cuts[depth], lefts[depth], tried[depth], tops[depth] = cut, left, False, top
            f = pool.features[cuts[depth]]
            lo[depth + 1], hi[depth + 1] = lo[depth], hi[depth]
            if lefts[depth]:
                hi[depth + 1, f] = cuts[depth]
            else:
                lo[depth + 1, f] = cuts[depth] + 1
            changed = _bit(f) if np.isinf(rows.radius[row]) else EVERY
            depth += 1
    return verdicts, points


@numba.njit(inline="always")
def _bit(feature: int) -> np.uint64:
    return np.uint64(1) << np.uint64(feature & 63)


@numba.njit(nogil=True, cache=True)
def _restrict(
    links: np.ndarray,
    least: np.ndarray,
    reads: np.ndarray,
    roots: np.ndarray,
    restricted: np.ndarray,
    lo: np.ndarray,
    hi: np.ndarray,
    changed: np.uint64,
    top: int,
    stack: np.ndarray,
) -> int:
    """Copy the trees without the cuts that the box settles. The pool's new top, or -1 if full."""
    for tree in range(len(roots)):
        node = roots[tree]
        depth = 0
        while True:
            while reads[node] & changed:
                cut, f = links[node, CUT], links[node, FEATURE]
                if lo[f] <= cut < hi[f]:
                    stack[depth, 0], stack[depth, 1] = node, -1
                    depth += 1
                node = links[node, LEFT + (cut < lo[f])]
            while depth and stack[depth - 1, 1] >= 0:
                depth -= 1
                parent, left = stack[depth, 0], stack[depth, 1]
                if reads[left] | reads[node] or least[left] != least[node]:
                    if top == len(least):
                        return -1
                    f = links[parent, FEATURE]
                    links[top, CUT], links[top, FEATURE] = links[parent, CUT], f
                    links[top, LEFT], links[top, RIGHT] = left, node
                    least[top] = min(least[left], least[node])
                    reads[top] = reads[left] | reads[node] | _bit(f)
                    node = top
                    top += 1
            if depth == 0:
                break
            stack[depth - 1, 1] = node
            node = links[stack[depth - 1, 0], RIGHT]
        restricted[tree] = node
    return top


@numba.njit(nogil=True, cache=True)
def _value(sums: np.ndarray, classes: np.ndarray) -> float:
    if len(sums) == 1:
        return sums[0]
    most, total, highest = sums[1:].max(), 0.0, -np.inf
    for k in range(1, len(sums)):
        highest = max(highest, sums[k])
        if k + 1 == len(sums) or classes[k + 1] != classes[k]:
            total, highest = total + np.exp(highest - most), -np.inf
    return sums[0] + most + np.log(total)


@numba.njit(nogil=True, cache=True)
def _value_at(
    links: np.ndarray,
    least: np.ndarray,
    roots: np.ndarray,
    claim: Claim,
    point: np.ndarray,
    sums: np.ndarray,
) -> float:
    sums[:] = claim.start
    for tree in range(len(roots)):
        node = roots[tree]
        while links[node, CUT] >= 0:
            node = links[node, LEFT + (point[links[node, FEATURE]] > links[node, CUT])]
        sums[claim.owner[tree]] += least[node]
    return _value(sums, claim.classes)


@numba.njit(nogil=True, cache=True)
def _shares(sums: np.ndarray, shares: np.ndarray) -> None:
    """About how much of a rise in each sum the claim gains."""
    shares[0] = 1
    if len(sums) > 1:
        shares[1:] = np.exp(sums[1:] - sums[1:].max())
        shares[1:] /= shares[1:].sum()


@numba.njit(nogil=True, cache=True)
def _wants(
    links: np.ndarray,
    least: np.ndarray,
    roots: np.ndarray,
    owner: np.ndarray,
    shares: np.ndarray,
    wants: np.ndarray,
    marks: np.ndarray,
    touched: np.ndarray,
) -> int:
    """What the least leaves lose without each side of each cut. Lists those cuts, in order."""
    for tree in range(len(roots)):
        node = roots[tree]
        while links[node, CUT] >= 0:
            cut = links[node, CUT]
            gap = least[links[node, LEFT]] - least[links[node, RIGHT]]
            side = 1 if gap > 0 else 0
            wants[cut, side] += abs(gap) * shares[owner[tree]] + 1e-6
            marks[cut // RUN] = True
            node = links[node, LEFT + side]
    count = 0
    for run, marked in enumerate(marks):
        if marked:
            marks[run] = False
            for cut in range(run * RUN, run * RUN + RUN):
                if wants[cut, 0] + wants[cut, 1] > 0:
                    touched[count] = cut
                    count += 1
    return count


@numba.njit(nogil=True, cache=True)
def _choose(
    features: np.ndarray, touched: np.ndarray, wants: np.ndarray, point: np.ndarray
) -> tuple[int, bool]:
    """The cut on both sides of which most is lost, or -1, and whether less is on its left.

    It moves `point` to the bins that lose least, and clears `wants`.
    """
    best, chosen, left, first = 0.0, -1, False, 0
    while first < len(touched):
        f, end, on_left, on_right = features[touched[first]], first, 0.0, 0.0
        while end < len(touched) and features[touched[end]] == f:
            on_left += wants[touched[end], 1]
            end += 1
        lowest, low, high = on_left, 0, touched[first]
        for i in range(first, end):
            cut = touched[i]
            on_right += wants[cut, 0]
            if on_left > 1e-7 and on_left * on_right > best:
                best, chosen, left = on_left * on_right, cut, on_left < on_right
            on_left -= wants[cut, 1]
            wants[cut, 0] = wants[cut, 1] = 0
            if on_left + on_right < lowest:
                lowest, low = on_left + on_right, cut + 1
                high = touched[i + 1] if i + 1 < end else max(low, point[f])
        point[f], first = min(max(point[f], low), high), end
    return chosen, left


@numba.njit(inline="always")
def _square(pool: Pool, rows: Rows, row: int, f: int, place: int) -> float:
    """The squared distance from a row's centre to a bin of one feature."""
    if place == rows.home[row, f]:
        return 0.0
    return (pool.cuts[place - (place > rows.home[row, f])] - rows.centre[row, f]) ** 2


@numba.njit(nogil=True, cache=True)
def _distance(pool: Pool, rows: Rows, row: int, point: np.ndarray) -> float:
    total = 0.0
    if np.isfinite(rows.radius[row]):
        for f, place in enumerate(point):
            total += _square(pool, rows, row, f, place)
    return total


@numba.njit(nogil=True, cache=True)
def _shrink(pool: Pool, rows: Rows, row: int, lo: np.ndarray, hi: np.ndarray) -> bool:
    """Drop the bins of a box that lie outside the row's ball. False if none is left."""
    if np.isinf(rows.radius[row]):
        return True
    nearest = np.minimum(np.maximum(rows.home[row], lo), hi)
    spare = rows.radius[row] ** 2 - _distance(pool, rows, row, nearest)
    if spare < 0:
        return False
    for f, place in enumerate(nearest):
        most = spare + _square(pool, rows, row, f, place)
        while lo[f] < place and _square(pool, rows, row, f, lo[f]) > most:
            lo[f] += 1
        while hi[f] > place and _square(pool, rows, row, f, hi[f]) > most:
            hi[f] -= 1
    return True


@numba.njit(nogil=True, cache=True)
def _farthest(
    pool: Pool, rows: Rows, row: int, lo: np.ndarray, hi: np.ndarray, point: np.ndarray
) -> tuple[int, bool]:
    """The cut that a point outside the ball goes farthest to cross, and its side."""
    best, chosen, left = -1.0, -1, False
    for f, place in enumerate(point):
        nearest = min(max(rows.home[row, f], lo[f]), hi[f])
        further = _square(pool, rows, row, f, place) - _square(pool, rows, row, f, nearest)
        if place != nearest and further > best:
            best, chosen, left = further, place - (place > nearest), place < nearest
    return chosen, left
