"""Raw rows as float64 tensors, and the value of a formula or a condition on them."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nan

from sage_bench.data.space import floats
from sage_bench.threats.constraints.compiled import CompiledConstraints
from sage_bench.threats.constraints.language import Node

Values = dict[str | Node, Tensor]
"""Numeric columns by name, and tests of a category by their node. The last axis is the row."""


def read(rules: CompiledConstraints, frame: pd.DataFrame) -> Values:
    """What the constraints need of `frame`. An infinite cell is missing, as in encoding."""
    values: Values = {}
    for leaf in rules.leaves:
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


def formula(rules: CompiledConstraints, name: str, new: Values, old: Values) -> Tensor:
    """A derived feature by its formula alone."""
    result = value(rules.derived[name], new, old)
    return nearest(result) if name in rules.whole else result


def limits(rules: CompiledConstraints, name: str, old: Values, level: int) -> tuple[Tensor, Tensor]:
    """The least and most that budgets and ranges allow a controlled feature. Levels nest."""
    feature, own = rules.controlled[name], old[name]
    reach = torch.zeros_like(own)
    for budget in [*feature.reaches, None][: level + 1]:
        reach = reach + torch.inf if budget is None else reach.fmax(value(budget, old, old))
    if feature.when is not None:
        reach = torch.where(value(feature.when, old, old), reach, 0)
    least, most = rules.ranges.get(name, (-np.inf, np.inf))
    low, high = (own - reach).clamp(min=least), (own + reach).clamp(max=most)
    return own if feature.grow else low.minimum(own), high.maximum(own)
