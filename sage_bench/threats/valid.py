"""The two ways in which a table says what valid traffic is: a sender, or stated constraints."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from sage_bench.data.rows import Rows
from sage_bench.data.space import Space
from sage_bench.data.table import Labelled
from sage_bench.errors import InputError, citing, require
from sage_bench.threats.constraints.checker import shares
from sage_bench.threats.constraints.compiled import CompiledConstraints, within
from sage_bench.threats.constraints.declaration import Constraints
from sage_bench.threats.constraints.feasible import FeasibleSet
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.sender.compiled import CompiledSender
from sage_bench.threats.sender.declaration import VERSION, Sender
from sage_bench.threats.sender.edits import Edits
from sage_bench.threats.sender.fitting import fit_sender


def constrained(data: Labelled) -> Labelled:
    """A labelled table with its constraints checked against its rows, and compiled."""
    stated, frame = data.table.constraints, data.table.frame
    with citing("constraints"):
        if isinstance(stated, Sender):
            stated = fit_sender(stated, frame) if stated.checks is None else stated
            table = replace(data.table, constraints=stated)
            sender = replace(CompiledSender.of(stated, frame), packets=table.packets)
            return replace(data, table=table, constraints=sender)
        return replace(data, constraints=CompiledConstraints.of(stated, frame) if stated else None)


def describe(data: Labelled) -> dict[str, Any]:
    """What a table's entry in `results.json` says of its constraints."""
    stated, rules = data.table.constraints, data.constraints
    if isinstance(rules, CompiledSender):
        marks = {name: rules.mark(name) for name in data.features}
        said = {"sender": VERSION, "meter": rules.meter.name, "checked": rules.meter.checked}
        said |= rules.stated.model_dump(mode="json", include={"ends", "levels"})
        said["fixed"] = {name: why for name, why in rules.fixed.items() if name in marks}
        for mark in ("moved", "unexplained"):
            said[mark] = [name for name in marks if marks[name] == mark]
        tried = {*rules.moved, *rules.spaced, *rules.becomes}
        said["untried"] = [name for name in marks if name in rules.reach and name not in tried]
        return {"constraints": said, "relations": rules.stated.checks}
    if not isinstance(stated, Constraints) or rules is None:
        return {}
    relations = shares(stated, rules, data.table.frame)
    return {"constraints": stated.model_dump(mode="json"), "relations": relations}


def regions(data: Labelled, space: Space, source: np.ndarray, x: Tensor) -> list[RawRegion]:
    """At each level, the region of the table's rows `source`. It is empty if no feature moves."""
    if not (count := len(levels(data))):
        return []
    assert data.constraints
    frame = data.table.frame.iloc[source].set_axis(source)
    return [_region(data.constraints, space, frame, x, level) for level in range(count)]


def levels(data: Labelled) -> list[str]:
    """The names of the table's levels. There are none if no feature moves."""
    rules = data.constraints
    if isinstance(rules, CompiledSender):
        moves = {*rules.moved, *rules.spaced} & {*data.features}
    else:
        moves = rules.behind(data.features) & rules.controlled.keys() if rules else set()
    return list(data.table.constraints.levels) if moves and data.table.constraints else []


def level_index(name: str, names: list[str]) -> int:
    if not names:
        raise InputError(
            f"the threat {name!r} needs a sender: the dataset has no `constraints` that move a "
            "feature. State them, or train with an epsilon."
        )
    require(name, names, "the dataset's constraints have no level")
    return names.index(name)


@dataclass(frozen=True)
class RawRows:
    """Some of a table's rows as they were read, by `source`, and nothing of its others."""

    frame: pd.DataFrame
    rules: CompiledSender | CompiledConstraints | None
    levels: list[str]

    @classmethod
    def of(cls, data: Labelled, source: np.ndarray) -> RawRows:
        rules = data.constraints
        if isinstance(rules, CompiledSender) and (packets := rules.packets) is not None:
            rules = replace(rules, packets=packets[packets["flow"].isin(source)])
        read = dict.fromkeys(leaf.args[0] for leaf in rules.leaves) if rules else {}
        return cls(data.table.frame[[*read]].iloc[source].set_axis(source), rules, levels(data))

    def region(self, space: Space, rows: Rows, level: int) -> RawRegion:
        assert self.rules
        return _region(self.rules, space, self.frame.loc[rows.source.cpu().numpy()], rows.x, level)


def _region(
    rules: CompiledSender | CompiledConstraints,
    space: Space,
    frame: pd.DataFrame,
    x: Tensor,
    level: int,
) -> RawRegion:
    if isinstance(rules, CompiledSender):
        return Edits.of(rules, space, frame, x, level)
    return FeasibleSet.of(rules, space, frame, x, level)


def decoded(stated: Constraints | Sender, space: Space, x: Tensor, level: int) -> RawRegion | None:
    """The region of rows that are known only encoded; None if no feature moves."""
    cells = x.detach().cpu().numpy()
    frame = space.decode(cells)
    for i, number in enumerate(space.numbers):  # undo float32's rounding where that matters
        zero = cells[:, i] == number.encode(np.zeros(1)).astype(cells.dtype)
        column = frame[number.name].mask(zero & frame[number.name].notna(), 0)
        frame[number.name] = column.round() if number.integer else column
    if isinstance(stated, Sender):
        sender = CompiledSender.of(stated, frame)
        return Edits.of(sender, space, frame, x, level) if sender.moved or sender.spaced else None
    rules = CompiledConstraints.of(within(stated, frame), frame)
    rules = replace(rules, whole=rules.whole & {n.name for n in space.numbers if n.integer})
    return FeasibleSet.of(rules, space, frame, x, level) if rules.controlled else None
