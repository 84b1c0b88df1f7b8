"""Many trees in flat arrays, and the loop that sums their leaves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from sage_bench.errors import MethodError
from sage_bench.models.trees.tree import Tree

LANES = 16
"""The rows that go down a tree side by side, so that none waits for the memory."""
CHUNK = 2048
"""The rows that meet one tree before the next."""


class Nodes(NamedTuple):
    """A node's right child follows its left. A leaf is its own left child, and lets no row pass."""

    left: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    """`(nodes, width)`."""
    cover: np.ndarray
    height: np.ndarray
    """The most steps to a leaf."""
    roots: np.ndarray
    owner: np.ndarray
    """The sum that each tree adds to."""

    @classmethod
    def pack(cls, sums: Sequence[Sequence[Tree]]) -> Nodes:
        trees = [tree for trees in sums for tree in trees]
        if not sums or not all(sums):
            raise MethodError("A tree ensemble needs a tree in each of its sums.")
        flat = Tree(*map(np.concatenate, zip(*trees, strict=True)))
        starts = np.cumsum([0, *(len(tree.left) for tree in trees)])
        children = np.column_stack([flat.left, flat.right]).astype(np.int64)
        order, left, height, roots = _breadth_first(children, starts)
        inner = height > 0
        nodes = cls(
            left,
            np.where(inner, flat.feature[order], 0).astype(np.uint32),
            np.where(inner, flat.threshold[order], np.inf).astype(np.float32),
            ~inner | flat.missing_left[order].astype(bool),
            np.where(inner[:, None], 0, flat.value[order]).astype(np.float32),
            flat.cover[order].astype(np.float32),
            height,
            roots,
            np.repeat(np.arange(len(sums)), [*map(len, sums)]),
        )
        if not len(order) or not nodes.are_trees():
            raise MethodError("A tree ensemble needs trees, with finite leaves and thresholds.")
        return nodes

    def unpack(self) -> list[list[Tree]]:
        sums: list[list[Tree]] = [[] for _ in range(self.owner.max() + 1)]
        ends = [*self.roots[1:], len(self.left)]
        for start, end, owner in zip(self.roots, ends, self.owner, strict=True):
            left, feature, *rest, height = (column[start:end] for column in self[:-2])
            left = np.where(height > 0, left.astype(np.int64) - start, -1)
            sums[owner].append(Tree(left, left + (height > 0), feature.astype(np.int64), *rest))
        return sums

    def are_trees(self) -> bool:
        """Whether each row ends at a leaf of the tree that it entered, as the bounds assume."""
        kinds = "uint32 uint32 float32 bool float32 float32 int64 int64 int64".split()  # noqa: SIM905
        if [type(column) is np.ndarray and column.dtype.name for column in self] != kinds:
            return False
        count, leaf = len(self.left), self.height == 0
        if any(len(column) != count for column in self[:-2]) or len(self.roots) != len(self.owner):
            return False
        sizes = np.diff(self.roots, append=count)
        if self.roots[0] or sizes.min() < 1 or self.owner.min() < 0:
            return False
        place, end = np.arange(count), np.repeat(self.roots + sizes, sizes)
        stays = (self.left == place) & (self.threshold == np.inf) & self.missing_left
        descends = (place < self.left) & (self.left < end - 1) & ~np.isnan(self.threshold)
        if not np.where(leaf, stays, descends).all() or not np.isfinite(self.value).all():
            return False
        below = np.maximum(self.height[self.left[~leaf]], self.height[self.left[~leaf] + 1])
        return bool((self.height[~leaf] > below).all())

    def sums(self, x: np.ndarray) -> np.ndarray:
        """The sums of the leaves that float32 rows reach, `(n, outputs)`, in float64."""
        total = np.zeros((self.owner.max() + 1, self.value.shape[1], len(x)))
        _add(self, np.ascontiguousarray(x), total, bool(np.isnan(x).any()))
        return total.reshape(total.shape[0] * total.shape[1], len(x)).T


@numba.njit(cache=True)
def _breadth_first(children: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nodes that a root leads to, their left children and heights, and the roots' places."""
    order, left = np.empty(len(children), np.int64), np.empty(len(children), np.uint32)
    height, roots = np.zeros(len(children), np.int64), np.empty(len(starts) - 1, np.int64)
    count = 0
    for tree in range(len(roots)):
        start, size = starts[tree], starts[tree + 1] - starts[tree]
        roots[tree] = at = count
        order[count] = start
        count += 1
        while at < count:
            one, other = children[order[at], 0], children[order[at], 1]
            left[at] = at
            if one >= 0:
                if one >= size or not 0 <= other < size or count + 2 > roots[tree] + size:
                    return order[:0], left[:0], height[:0], roots
                left[at], order[count], order[count + 1] = count, start + one, start + other
                count += 2
            at += 1
    for at in range(count - 1, -1, -1):
        if left[at] != at:
            height[at] = 1 + max(height[left[at]], height[left[at] + 1])
    return order[:count], left[:count], height[:count], roots


@numba.njit(nogil=True, cache=True)
def _add(nodes: Nodes, x: np.ndarray, total: np.ndarray, gaps: bool) -> None:
    left, feature, threshold, value = nodes.left, nodes.feature, nodes.threshold, nodes.value
    at = np.empty(LANES, np.uint32)
    for chunk in range(0, len(x), CHUNK):
        for tree, root in enumerate(nodes.roots):
            for first in range(chunk, min(chunk + CHUNK, len(x)), LANES):
                lanes = np.uint64(min(LANES, len(x) - first))
                at[:] = root
                for _ in range(nodes.height[root]):
                    moved = np.uint32(0)
                    for lane in range(lanes):
                        node = at[lane]
                        cell = x[np.uint64(first) + lane, feature[node]]
                        right = cell > threshold[node]
                        if gaps and np.isnan(cell):
                            right = not nodes.missing_left[node]
                        at[lane] = left[node] + np.uint32(right)
                        moved |= left[node] ^ node
                    if not moved:
                        break
                for output in range(value.shape[1]):
                    for lane in range(lanes):
                        row = np.uint64(first) + lane
                        total[nodes.owner[tree], output, row] += value[at[lane], output]
