"""Constraints checked against one table, with their columns spelt as it spells them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sage_bench.data.layout import find_column
from sage_bench.data.space import floats
from sage_bench.errors import InputError, citing, nearest_choice
from sage_bench.threats.constraints.declaration import Constraints, Control
from sage_bench.threats.formulas.language import Node, parse
from sage_bench.threats.formulas.values import Values, nearest, value


class ControlledFeature(NamedTuple):
    """A controlled feature. A reach of None, or none at all, is no limit."""

    grow: bool
    reaches: list[Node | None]
    when: Node | None


@dataclass(frozen=True)
class CompiledConstraints:
    levels: list[str]
    controlled: dict[str, ControlledFeature]
    derived: dict[str, Node]
    """Each formula comes after those that it uses."""
    relations: dict[str, Node]
    """By their text. The stated ranges are among them."""
    ranges: dict[str, tuple[float, float]]
    whole: frozenset[str]

    @classmethod
    def of(cls, stated: Constraints, frame: pd.DataFrame) -> CompiledConstraints:
        columns = _Columns(frame)
        controlled = {
            columns.number(n): columns.feature(n, c) for n, c in stated.controlled.items()
        }
        derived = {columns.number(n): columns.formula(n, f) for n, f in stated.derived.items()}
        if both := controlled.keys() & derived.keys():
            raise InputError(f"{min(both)!r} cannot be both controlled and derived.")
        uses = {name: formula.columns(into_old=False) for name, formula in derived.items()}
        try:
            order = [name for name in TopologicalSorter(uses).static_order() if name in derived]
        except CycleError as error:
            circle = " -> ".join(error.args[1])
            raise InputError(f"derived features go round in a circle: {circle}.") from None
        relations = {text: columns.relation(text) for text in stated.relations}
        ranges = {columns.number(name): edges for name, edges in stated.ranges.items()}
        for name, edges in ranges.items():
            own, (low, high) = Node.of("column", name), (Node.of("number", e) for e in edges)
            text = f"{edges[0]:.12g} <= {name} <= {edges[1]:.12g}"
            relations[text] = Node.of("and", Node.of("<=", low, own), Node.of("<=", own, high))
        types = {columns.number(name): kind for name, kind in stated.types.items()}
        whole = [n for n in (*controlled, *derived) if types.get(n, columns.type(n)) == "integer"]
        derived = {name: derived[name] for name in order}
        return cls(stated.levels, controlled, derived, relations, ranges, frozenset(whole))

    @cached_property
    def leaves(self) -> list[Node]:
        """The numeric columns and the tests of a category that the constraints read."""
        trees = [Node.of("column", name) for name in (*self.controlled, *self.derived)]
        trees += [*self.derived.values(), *self.relations.values()]
        trees += [
            t for feature in self.controlled.values() for t in (*feature.reaches, feature.when) if t
        ]
        nodes = (node for tree in trees for node in tree.walk())
        return list(dict.fromkeys(node for node in nodes if node.op in ("column", "is")))

    def behind(self, names: Iterable[str]) -> set[str]:
        """These columns, and all those from which they are derived."""
        found = set(names)
        for name in reversed(self.derived):
            if name in found:
                found.update(self.derived[name].columns(into_old=False))
        return found

    @cached_property
    def live(self) -> list[Node]:
        """The relations that the sender's changes can break."""
        return [
            relation
            for relation in self.relations.values()
            if self.behind(relation.columns(into_old=False)) & self.controlled.keys()
        ]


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


def within(stated: Constraints, frame: pd.DataFrame) -> Constraints:
    """The constraints, less the statements about columns that `frame` lacks.

    Where a derived feature is there but cannot be recomputed, what it depends on is frozen.
    """
    columns = _Columns(frame)

    def fits(check: Callable[..., object], *statement: object) -> bool:
        try:
            return check(*statement) is not None
        except InputError:
            return False

    present = {n: f for n, f in stated.derived.items() if fits(columns.number, n)}
    derived = {n: f for n, f in present.items() if fits(columns.formula, n, f)}
    frozen, stuck = set(), [name for name in present if name not in derived]
    while stuck:
        if (name := stuck.pop()) not in frozen:
            frozen.add(name)
            stuck += parse(stated.derived.get(name, "0"), False).columns(into_old=False)
    controlled = {n: c for n, c in stated.controlled.items() if fits(columns.feature, n, c)}
    return stated.model_copy(
        update={
            "controlled": {n: c for n, c in controlled.items() if n not in frozen},
            "derived": derived,
            "relations": [text for text in stated.relations if fits(columns.relation, text)],
            "ranges": {n: r for n, r in stated.ranges.items() if fits(columns.number, n)},
            "types": {n: t for n, t in stated.types.items() if fits(columns.number, n)},
        }
    )


def check_constraints(stated: Constraints, frame: pd.DataFrame) -> None:
    """Raise `InputError` unless each column and category that `stated` names is in `frame`."""
    with citing("constraints"):
        for name, word in (
            n.args for n in CompiledConstraints.of(stated, frame).leaves if n.op == "is"
        ):
            if word not in (known := [*map(str, frame[name].dropna().unique())]):
                hint = nearest_choice(word, known)
                raise InputError(f"no row has {word!r} in {name!r}. {hint}")


class _Columns:
    def __init__(self, frame: pd.DataFrame):
        self.frame = frame

    def numeric(self, name: str) -> bool:
        return pd.api.types.is_numeric_dtype(self.frame[find_column(name, self.frame)])

    def number(self, name: str) -> str:
        if not self.numeric(name):
            raise InputError(f"{name!r} holds categories, which can only be compared with text.")
        return find_column(name, self.frame)

    def type(self, name: str) -> str:
        values = floats(self.frame[name])
        return "integer" if np.array_equal(values, values.round(), equal_nan=True) else "real"

    def feature(self, name: str, control: Control) -> ControlledFeature:
        with citing(f"controlled {name!r}"):
            self.number(name)
            when = None if control.when is None else self.spelt(parse(control.when, True))
            return ControlledFeature(
                control.grow, [r and self.spelt(r) for r in control.reaches(name)], when
            )

    def formula(self, name: str, text: str) -> Node:
        with citing(f"derived {name!r}"):
            return self.spelt(parse(text, condition=False))

    def relation(self, text: str) -> Node:
        with citing(f"relation {text[:80]!r}"):
            return self.spelt(parse(text, condition=True))

    def spelt(self, node: Node) -> Node:
        match node:
            case ("column", (name,)):
                return Node.of("column", self.number(name))
            case ("is", (name, value)):
                if self.numeric(name):
                    raise InputError(f"{name!r} holds numbers, so it cannot be {value!r}.")
                return Node.of("is", find_column(name, self.frame), value)
        return Node.of(node.op, *(self.spelt(a) if isinstance(a, Node) else a for a in node.args))
