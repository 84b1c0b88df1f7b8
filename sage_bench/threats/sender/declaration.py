"""A sender and its meter, as a plugin or a suite states them."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from sage_bench.settings import Settings

VERSION = 1
"""It rises with any change to the edits or their physics that can move a score."""
EditKind = Literal["packets", "payload", "padding", "largest", "gap", "wait", "replies"]
EndsEdit = Literal[
    "sent_padding", "sent_largest", "sent_window",
    "reply_padding", "reply_largest", "reply_window", "reply_packets",
]  # fmt: skip
"""An edit of one end alone."""


class Budget(Settings):
    """The most that a sender may add to one flow. Header fields cost nothing."""

    packets: NonNegativeInt | Literal["any"] = 0
    bytes: NonNegativeInt | Literal["any"] = 0
    """IP bytes: padding, and the added packets with their headers."""
    seconds: NonNegativeFloat | Literal["any"] = 0.0
    share: NonNegativeFloat = 0.0
    """Or, if that is more, this share of the flow's own bytes and of its duration."""
    spacing: bool = True
    """The sender may space out its connections."""

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.packets and not self.share and (self.amount("bytes") < 40 or not self.seconds):
            raise ValueError("`packets` need `bytes`, 40 for each header, and some `seconds`.")
        return self

    def amount(self, key: str) -> float:
        return math.inf if (given := getattr(self, key)) == "any" else float(given)


def _nested(levels: dict[str, Budget]) -> dict[str, Budget]:
    for (first, least), (second, most) in pairwise(levels.items()):
        unlimited = most.amount("bytes") == most.amount("seconds") == math.inf
        for key in Budget.model_fields:
            if most.amount(key) < least.amount(key) and not (key == "share" and unlimited):
                raise ValueError(
                    f"{second!r} allows less `{key}` than {first!r}. List levels from the least."
                )
    return levels


Levels = Annotated[dict[str, Budget], Field(min_length=1, max_length=20), AfterValidator(_nested)]


LEVELS = {
    "headers": Budget(spacing=False),
    "small": Budget(packets=2, bytes=500, seconds=0.1, share=0.2),
    "large": Budget(packets=20, bytes=5000, seconds=10, share=1),
    "unlimited": Budget(packets="any", bytes="any", seconds="any"),
}


class Reach(Settings):
    """Where edits that attacks do not try can take a column. A category may become any."""

    low: str | None = "0"
    high: str | None = None
    """Formulas over quantities and the real row's cells. None is no limit."""
    when: str | None = None
    """A condition on the real row, without which the column stays as it is."""
    free: bool | str = False
    """Header fields move it, and so every level does. It may be a condition on the real row."""
    empty: bool = False
    """The meter may also leave it empty."""


class Meter(Settings):
    """A table from a flow meter's columns to the quantities of a flow's packets.

    A column that it does not name is unexplained: attacks leave it, and proofs let it be anything.
    """

    name: str
    checked: Literal["packets", "source", "rows"] = "rows"
    """What this table was held to, besides the rows in hand: the meter's output, or its source."""
    moved: dict[str, str] = Field(default={})
    """Each column's formula over quantities. Any other name in it is a cell of the real row."""
    reach: dict[str, Reach] = Field(default={})
    """Columns that move with where the edits are placed, or with what the packets say."""
    becomes: dict[str, dict[str, str]] = Field(default={})
    """For a category in `reach`: the values that attacks' edits give it, each on a condition."""
    spaced: list[str] = Field(default=[])
    """Counts over other connections, this one included."""
    fixed: dict[str, str] = Field(default={})
    """Columns that no edit moves, each with the reason."""
    reads: dict[str, str] = Field(default={})
    """A quantity's formula over columns, where no column is a plain multiple of it."""
    unset: list[str] = Field(default=[])
    """Columns that the meter leaves empty until a flow has a duration."""
    expects: dict[str, str] = Field(default={})
    """What tells it from its variants: a condition that picks real rows, and what they all meet."""
    tcp: str | None = None
    """The condition on which a row is TCP. Without it, any row may be."""
    adds: Literal["first", "last"] = "last"
    """Where attacks add packets: before the flow's first, or after its last. Either keeps every
    real gap, but some meters end a flow at its FIN."""
    allows: dict[EditKind | EndsEdit, str] = Field(default={})
    """The condition on which attacks try each edit, since only then do the formulas hold.
    Without one, `packets` needs a packet of the sender's own, and `wait` needs two."""
    unpadded: str | None = None
    """A formula for how many of an end's packets attacks leave unpadded, where they can choose."""
    link: NonNegativeInt = 0
    """The bytes that it counts for each packet besides the IP packet's."""
    least_frame: NonNegativeInt = 0
    """The size to which a shorter packet is filled up before it is counted."""
    filling: NonNegativeInt = 0
    """The bytes of that filling that it may take for the payload of an empty UDP packet."""
    counts_first_twice: bool = False
    """Its quantities include a copy of the flow's first packet."""
    skips_ties: bool = False
    """Its statistics of gaps leave out those of no length."""
    tick: PositiveFloat = 1e-6
    """The resolution of its clock, in seconds."""
    idle: str | None = None
    """A formula for the silence, in seconds, after which it ends a flow."""
    timeout: PositiveFloat | str | None = None
    """The most seconds that a flow lasts. Proofs rely on a number, but not on a formula."""
    sample_deviation: bool = False
    """Its deviations divide by one less than the count."""
    tolerance: float = Field(default=0.001, ge=0, lt=1)
    """The relative error up to which a real cell meets its formula."""


class Sender(Settings):
    """An attacker who edits its own packets, within a budget, before they reach a meter."""

    meter: Meter
    ends: Literal["source", "both"] = "source"
    """Which ends of a flow it holds. Malware and tunnels hold both, which share the budget."""
    levels: Levels = LEVELS
    """Named budgets, from the least. Each includes those before it."""
    checks: list[dict[str, Any]] | None = None
    """Set by `fit_sender`: the share of the real rows that meets each formula."""
