"""The one judge of whether a row is valid traffic. It shares no state with any search."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sage_bench.data.layout import find_column
from sage_bench.threats.constraints.compiled import CompiledConstraints, formula, limits
from sage_bench.threats.constraints.declaration import Constraints
from sage_bench.threats.formulas.values import read, value


def faults(
    rules: CompiledConstraints, real: pd.DataFrame, rows: pd.DataFrame, level: int
) -> pd.DataFrame:
    """For each of `rows`, made from the same row of `real`, which rules it breaks at `level`."""
    old, new = read(rules.leaves, real), read(rules.leaves, rows)
    real, rows = real.reset_index(drop=True), rows.reset_index(drop=True)
    kept = (rows[real.columns] == real) | (rows[real.columns].isna() & real.isna())
    same = {name: torch.tensor(kept[name].to_numpy(bool, na_value=False)) for name in real}
    moving = [*rules.controlled, *rules.derived]
    met = {f"{name} is frozen": same[name] for name in real if name not in moving}
    for name in moving:
        known = old[name].isfinite() & new[name].isfinite()
        typed = known & ((new[name] % 1 == 0) | (name not in rules.whole))
        met[f"{name} keeps its type"] = same[name] | typed
    for name in rules.controlled:
        low, high = limits(rules, name, old, level)
        met[f"{name} is in its budget"] = same[name] | (low <= new[name]) & (new[name] <= high)
    for name in rules.derived:
        before, after = formula(rules, name, old, old), formula(rules, name, new, old)
        stays = _close(after, before, 1e-12) | before.isnan() | old[name].isnan()
        met[f"{name} is derived"] = torch.where(stays, same[name], _close(new[name], after, 1e-9))
    for text, relation in rules.relations.items():
        met[text] = value(relation, new, old) | ~value(relation, old, old)
    return pd.DataFrame({rule: ~held.expand(len(real)).numpy() for rule, held in met.items()})


def shares(
    stated: Constraints, rules: CompiledConstraints, frame: pd.DataFrame
) -> list[dict[str, Any]]:
    """How many of the real rows meet each formula and relation, of those that have its cells."""
    real, met = read(rules.leaves, frame), {}
    for given, text in stated.derived.items():
        name = find_column(given, rules.derived)
        close = _close(real[name], formula(rules, name, real, real), stated.tolerance, 2e-6)
        met[f"{given} == {text}"] = close, [name, *rules.derived[name].columns()]
    for text, relation in rules.relations.items():
        met[text] = value(relation, real, real), relation.columns()
    found = []
    for text, (held, names) in met.items():
        known = torch.ones(len(frame), dtype=torch.bool)
        for number in real.keys() & names:
            known &= real[number].isfinite()
        if rows := np.count_nonzero(known):
            share = np.count_nonzero(held & known) / rows
            found.append({"relation": text, "rows": int(rows), "share": float(share)})
    return found


def _close(a: Tensor, b: Tensor, relative: float, absolute: float = 0.0) -> Tensor:
    return (a - b).abs() <= relative * b.abs() + absolute
