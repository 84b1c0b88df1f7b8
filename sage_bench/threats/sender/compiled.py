"""A sender's meter, parsed and bound to the columns of one table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nan

from sage_bench.data.layout import match_names
from sage_bench.errors import citing, require
from sage_bench.threats.formulas.language import Node, parse
from sage_bench.threats.formulas.values import Values, read, value
from sage_bench.threats.sender.declaration import Meter, Reach, Sender
from sage_bench.threats.sender.physics import Edit, Edited
from sage_bench.threats.sender.quantities import (
    ENDS,
    IS_TCP,
    OTHERS,
    QUANTITIES,
    Quantity,
    complete,
)
from sage_bench.threats.sender.sequences import EditedSequences

UNKNOWN = Node.of("number", nan)
FALSE = Node.of("<", UNKNOWN, UNKNOWN)


class CompiledReach(NamedTuple):
    low: Node | None
    high: Node | None
    when: Node | None
    free: Node
    empty: bool


@dataclass(frozen=True)
class CompiledSender:
    """Columns are spelt as the table spells them. One that it lacks is unknown to formulas."""

    stated: Sender
    moved: dict[str, Node]
    reach: dict[str, CompiledReach]
    bounded: list[str]
    """The numbers among `reach`."""
    spaced: list[str]
    fixed: dict[str, str]
    unset: list[str]
    reads: list[tuple[Quantity, Node]]
    """The first formula that gives a number counts."""
    conditions: dict[str, Node]
    """What the meter `allows`, and its `idle`, `timeout` and `unpadded`."""
    expects: dict[str, tuple[Node, Node]]
    """By each claim's text, the rows that it is about, and the claim."""
    becomes: dict[str, dict[str, Node]]
    packets: pd.DataFrame | None = None
    """The table's, if it has any."""

    @classmethod
    def of(cls, stated: Sender, frame: pd.DataFrame) -> CompiledSender:
        meter, names = stated.meter, _Names(frame)
        moved = {c: names.tree(f) for c, f in names.present(meter.moved, numbers=True).items()}
        reach = {column: names.reach(r) for column, r in names.present(meter.reach).items()}
        reads = []
        for name, formula in meter.reads.items():
            require(name, list(QUANTITIES), "there is no quantity")
            reads.append((QUANTITIES[name], names.tree(formula, quantities=False)))
        reads += filter(None, (_inverse(c, formula) for c, formula in moved.items()))
        if meter.tcp and names.has_all(meter.tcp):
            test = names.tree(meter.tcp, condition=True, quantities=False)
            reads.append((IS_TCP, Node.of("if", test, *(Node.of("number", n) for n in (1, 0)))))
        conditions: dict[str, Node] = {
            edit: names.tree(text, True) for edit, text in meter.allows.items()
        }
        limits = {"idle": meter.idle, "timeout": meter.timeout, "unpadded": meter.unpadded}
        conditions |= {key: names.tree(str(text)) for key, text in limits.items() if text}
        bounded, spaced, unset = (
            list(names.present(dict.fromkeys(listed), numbers=True))
            for listed in (meter.reach, meter.spaced, meter.unset)
        )
        fixed = names.present(meter.fixed)
        becomes = {
            column: {word: names.tree(text, True) for word, text in words.items()}
            for column, words in names.present(meter.becomes).items()
            if column not in names.numbers
        }
        expects = {
            claim: (names.tree(rows, True), names.tree(claim, True))
            for rows, claim in meter.expects.items()
            if names.has_all(rows) and names.has_all(claim)
        }
        return cls(
            stated, moved, reach, bounded, spaced, fixed, unset, reads, conditions, expects, becomes
        )

    @property
    def meter(self) -> Meter:
        return self.stated.meter

    @property
    def levels(self) -> list[str]:
        return list(self.stated.levels)

    @property
    def ends(self) -> tuple[str, ...]:
        return ENDS if self.stated.ends == "both" else ENDS[:1]

    @cached_property
    def leaves(self) -> list[Node]:
        """The numeric columns and the tests of a category that are read from real rows."""
        trees = [Node.of("column", name) for name in (*self.moved, *self.spaced, *self.bounded)]
        trees += [*self.moved.values(), *self.conditions.values(), *(t for _, t in self.reads)]
        trees += [tree for reach in self.reach.values() for tree in reach[:4] if tree]
        trees += [tree for pair in self.expects.values() for tree in pair]
        trees += [tree for words in self.becomes.values() for tree in words.values()]
        nodes = (node for tree in trees for node in tree.walk() if node.op in ("column", "is"))
        return [node for node in dict.fromkeys(nodes) if isinstance(node.args[0], str)]

    def edited(self, real: Values, edits: Mapping[Edit, Tensor]) -> Edited:
        return (Edited if self.packets is None else EditedSequences)(real, edits, self.meter)

    def mark(self, column: str) -> str:
        if column in self.moved or column in self.reach or column in self.spaced:
            return "moved"
        return "fixed" if column in self.fixed else "unexplained"

    def quantities(self, columns: Iterable[str]) -> set[Quantity]:
        """Those on which the formulas of these columns depend."""
        trees = (self.moved[column] for column in columns if column in self.moved)
        named: list[Any] = [name for tree in trees for name in tree.columns(into_old=False)]
        return {name for name in named if isinstance(name, Quantity)}

    def cells(self, frame: pd.DataFrame) -> Values:
        return read(self.leaves, frame)

    def measure(self, cells: Values, shape: tuple[int, ...]) -> Values:
        """The cells, with an unset one as 0, and every quantity of their flows."""
        cells = cells | {name: cells[name].nan_to_num() for name in self.unset if name in cells}
        found: dict[Quantity, Tensor] = {}
        for quantity, formula in reversed(self.reads):
            own = value(formula, cells, cells)
            found[quantity] = own.where(~own.isnan(), found.get(quantity, nan))
        others = [(cells[name] - 1).clamp(min=0).nan_to_num() for name in self.spaced]
        found[OTHERS] = sum(others, torch.zeros((), dtype=torch.float64))
        return cells | complete(found, shape, self.meter.link, self.meter.sample_deviation)


def _inverse(column: str, formula: Node) -> tuple[Quantity, Node] | None:
    """How to read a quantity from a column that is a multiple of it, rounded or not."""
    cell = Node.of("column", column)
    while True:
        match formula:
            case ("column", (Quantity() as quantity,)):
                return quantity, cell
            case ("round" | "floor", (inner,)):
                formula = inner
            case ("*", (("number", _) as factor, inner)):
                cell, formula = Node.of("/", cell, factor), inner
            case _:
                return None


_parse = lru_cache(4096)(parse)


class _Names:
    def __init__(self, frame: pd.DataFrame):
        self.columns = [str(name) for name in frame]
        self.numbers = set(map(str, frame.select_dtypes(["number", "bool"])))
        self.spelling = lru_cache(None)(lambda name: match_names([name], self.columns).get(name))

    def present(self, table: Mapping[str, Any], numbers: bool = False) -> dict[str, Any]:
        found = {column: entry for name, entry in table.items() if (column := self.spelling(name))}
        return {c: entry for c, entry in found.items() if not numbers or c in self.numbers}

    def has_all(self, condition: str) -> bool:
        return all(map(self.spelling, _parse(condition, True).columns()))

    def reach(self, stated: Reach) -> CompiledReach:
        free = stated.free if isinstance(stated.free, str) else f"0 < {int(stated.free)}"
        low, high = (self.optional(edge) for edge in (stated.low, stated.high))
        when = self.optional(stated.when, True)
        return CompiledReach(low, high, when, self.tree(free, True), stated.empty)

    def optional(self, text: str | None, condition: bool = False) -> Node | None:
        return None if text is None else self.tree(text, condition)

    def tree(self, text: str, condition: bool = False, quantities: bool = True) -> Node:
        def bound(node: Node) -> Node:
            match node:
                case ("column", (name,)) if quantities and name in QUANTITIES:
                    return Node.of("column", QUANTITIES[name])
                case ("column", (name,)):
                    known = self.spelling(name) in self.numbers
                    return Node.of("column", self.spelling(name)) if known else UNKNOWN
                case ("is", (name, word)):  # a category's value may have been read as a number
                    if (column := self.spelling(name)) in self.numbers and word.isdigit():
                        number = Node.of("number", float(word))
                        return Node.of("==", Node.of("column", column), number)
                    return Node.of("is", column, word) if column else FALSE
            return Node.of(node.op, *(bound(a) if isinstance(a, Node) else a for a in node.args))

        with citing(f"the meter's formula {text[:80]!r}"):
            return bound(_parse(text, condition))
