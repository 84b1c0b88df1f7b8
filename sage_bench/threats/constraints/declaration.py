"""A dataset's constraints, as a plugin or a suite states them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from sage_bench.errors import citing
from sage_bench.settings import Settings
from sage_bench.threats.formulas.language import NUMBER, Node, parse

MAX_STATEMENTS = 1_000


class Control(Settings):
    """How far the sender can move one feature."""

    grow: bool = False
    """It can only rise, as padding and delay do."""
    budget: list[NonNegativeFloat | str] = Field(default=[])
    """The most change at each level but the last: a number in raw units, a share such as "20%",
    a formula over the real row, or "any". By default any change at every level."""
    when: str | None = None
    """A condition on the real row, without which the feature stays as it is."""

    def reaches(self, name: str) -> list[Node | None]:
        """Each budget as a formula; None where there is no limit."""

        def reach(text: str) -> Node | None:
            if share := re.fullmatch(rf"\s*({NUMBER})\s*%\s*", text):
                own = Node.of("abs", Node.of("column", name))
                return Node.of("*", Node.of("number", float(share[1]) / 100), own)
            return None if text == "any" else parse(text, condition=False)

        return [reach(str(budget)) for budget in self.budget]


class Constraints(Settings):
    """What valid traffic is and what its sender controls, in raw units. Other features stay."""

    levels: list[str] = Field(default=["small", "large", "unlimited"], min_length=1, max_length=20)
    """The names of the budgets, from the least. The last has no limit."""
    controlled: dict[str, Control] = Field(default={}, max_length=MAX_STATEMENTS)
    derived: dict[str, str] = Field(default={}, max_length=MAX_STATEMENTS)
    """A formula for each feature that follows from others. Division by zero gives 0."""
    relations: list[str] = Field(default=[], max_length=MAX_STATEMENTS)
    """Conditions that a row must go on meeting, if the real row meets them."""
    ranges: dict[str, tuple[float, float]] = Field(default={}, max_length=MAX_STATEMENTS)
    """The least and most value. By default a controlled feature keeps to its training range."""
    types: dict[str, Literal["integer", "real"]] = Field(default={})
    """By default a feature is an integer if it is whole in every row."""
    tolerance: float = Field(default=0.001, ge=0, lt=1)
    """The relative error up to which a real row counts as meeting a derived feature's formula."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], place: str) -> Self:
        """Each control is checked on its own first, so that a misspelt key gets its nearest."""
        if isinstance(controls := values.get("controlled"), Mapping):
            for name, control in controls.items():
                Control.parse(control, f"{place}: controlled {name!r}")
        return super().parse(values, place)

    @model_validator(mode="after")
    def _is_well_formed(self) -> Self:
        if len(set(self.levels)) < len(self.levels) or not all(self.levels):
            raise ValueError("each of the `levels` needs a name of its own.")
        for name, (low, high) in self.ranges.items():
            if low > high:
                raise ValueError(f"the range of {name!r} must have its least value first.")
        for name, control in self.controlled.items():
            if len(control.budget) not in (0, len(self.levels) - 1):
                raise ValueError(
                    f"the budget of {name!r} needs one entry for each of the levels "
                    f"{self.levels[:-1]}; the last level has no limit."
                )
            with citing(f"controlled {name!r}", ValueError):
                control.reaches(name)
                if control.when is not None:
                    parse(control.when, condition=True)
        for name, formula in self.derived.items():
            with citing(f"derived {name!r}", ValueError):
                parse(formula, condition=False)
        for relation in self.relations:
            with citing(f"relation {relation[:80]!r}", ValueError):
                parse(relation, condition=True)
        return self
