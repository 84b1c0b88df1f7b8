"""Raw rows as float64 tensors, and the value of a formula or a condition on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nan

from sage_bench.data.space import floats
from sage_bench.threats.formulas.language import Node

Values = dict[Any, Tensor]
"""Numeric columns by name, and tests of a category by their node. The last axis is the row."""


def read(leaves: Iterable[Node], frame: pd.DataFrame) -> Values:
    """These columns and tests of `frame`. An infinite cell is missing, as in encoding."""
    values: Values = {}
    for leaf in leaves:
        column = frame[leaf.args[0]]
        if leaf.op == "is":
            cells = column.astype("category").cat
            hit = np.append(cells.categories.map(str) == leaf.args[1], False)
            values[leaf] = torch.from_numpy(hit.take(cells.codes))
        else:
            values[leaf.args[0]] = torch.tensor(floats(column)).nan_to_num_(nan, nan, nan)
    return values


def passing(exact: Tensor, smooth: Tensor) -> Tensor:
    """The value of `exact` with the gradient of `smooth`."""
    return exact.detach() + (smooth - smooth.detach()) if smooth.requires_grad else exact


def nearest(x: Tensor) -> Tensor:
    """The nearest whole number; a half goes up."""
    return passing((x + 0.5).floor(), x)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    zero = b == 0
    return a / torch.where(zero, torch.inf, b) if zero.any() else a / b


OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "+": torch.add,
    "-": torch.sub,
    "*": torch.mul,
    "/": _divide,
    "**": torch.pow,
    "abs": torch.abs,
    "sqrt": torch.sqrt,
    "log": torch.log,
    "min": torch.minimum,
    "max": torch.maximum,
    "floor": lambda x: passing(x.floor(), x),
    "ceil": lambda x: passing(x.ceil(), x),
    "round": nearest,
    "if": torch.where,
    "<": torch.lt,
    "<=": lambda a, b: a <= b.add(b.abs(), alpha=1e-12),
    "==": lambda a, b: (a - b).abs() <= 1e-9 * b.abs() + 1e-12,
    "not": torch.logical_not,
    "and": lambda *parts: reduce(torch.logical_and, parts),
    "or": lambda *parts: reduce(torch.logical_or, parts),
}


def value(node: Node, new: Values, old: Values) -> Tensor:
    """The node's value on the rows `new`, which were made from the real rows `old`."""
    match node.op:
        case "column":
            return new[node.args[0]]
        case "number":
            return torch.scalar_tensor(node.args[0], dtype=torch.float64)
        case "is":
            return old[node]
        case "old":
            return value(node.args[0], old, old)
    return OPERATIONS[node.op](*[value(arg, new, old) for arg in node.args])
