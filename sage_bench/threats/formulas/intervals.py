"""The values that a formula can take while each of its inputs stays in an interval."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, inf

from sage_bench.threats.formulas.language import Node
from sage_bench.threats.formulas.values import OPERATIONS, Values, value

RISING = ("+", "min", "max", "floor", "ceil", "round", "and", "or")


class Interval(NamedTuple):
    """Of a condition: whether it must hold, and whether it may."""

    low: Tensor
    high: Tensor

    @classmethod
    def around(cls, low: Tensor, high: Tensor) -> Interval:
        """An unknown edge is no limit."""
        return cls(low.nan_to_num(-inf, inf, -inf), high.nan_to_num(inf, inf, -inf))


def interval(node: Node, inputs: Mapping[Any, Interval], old: Values) -> Interval:
    """An interval around all values of `node`. It is wide where an input occurs twice."""
    if node.op == "column":
        return inputs[node.args[0]]
    if node.op in ("number", "is", "old"):
        exact = value(node, old, old)
        return (
            Interval.around(exact, exact) if exact.is_floating_point() else Interval(exact, exact)
        )
    parts = [interval(arg, inputs, old) for arg in node.args]
    operation, a, b = OPERATIONS[node.op], parts[0], parts[-1]
    match node.op:
        case op if op in RISING:
            return Interval(*(operation(*edges) for edges in zip(*parts, strict=True)))
        case "sqrt" | "log":
            return Interval(*(operation(edge.clamp(min=0)) for edge in a))
        case "-" | "<" | "<=" | "not":
            first, second = (a.low, b.high), (a.high, b.low)
            if node.op == "not":
                return Interval(~a.high, ~a.low)
            edges = (first, second) if node.op == "-" else (second, first)
            return Interval(*(operation(*pair) for pair in edges))
        case "==":
            may = OPERATIONS["<="](a.low, b.high) & OPERATIONS["<="](b.low, a.high)
            return Interval(
                may & (a.low == a.high) & (b.low == b.high), may | operation(a[0], b[0])
            )
        case "abs":
            return Interval(a.low.maximum(-a.high).clamp(min=0), a.high.maximum(-a.low))
        case "if":
            return _either(*parts)
    return _by_corners(node.op, a, b)


def _either(test: Interval, then: Interval, otherwise: Interval) -> Interval:
    return Interval(
        then.low.where(test.high, inf).minimum(otherwise.low.where(~test.low, inf)),
        then.high.where(test.high, -inf).maximum(otherwise.high.where(~test.low, -inf)),
    )


def _by_corners(op: str, a: Interval, b: Interval) -> Interval:
    """A product, quotient or power has its extremes at the corners, except around zero."""
    corners = [OPERATIONS[op](x, y) for x in a for y in b]
    low, high = (reduce(join, corners) for join in (torch.fmin, torch.fmax))
    if op == "*":  # only zero times no limit is unknown at every corner
        return Interval(low.nan_to_num(0, inf, -inf), high.nan_to_num(0, inf, -inf))
    if op == "/":
        wild = (b.low <= 0) & (b.high >= 0) & (b.low < b.high) & ((a.low != 0) | (a.high != 0))
        positive = (a.low >= 0) & (b.low >= 0)
    else:
        wild, positive = (a.low < 0) & ((a.low < a.high) | (b.low < b.high)), a.low >= 0
        square = wild & (b.low == 2) & (b.high == 2)
        low, wild = low.where(~square | (a.high < 0), 0), wild & ~square
    return Interval.around(low.where(~wild, torch.where(positive, 0, -inf)), high.where(~wild, inf))
