"""A suite's `[report]`: the views that it asks for, and published figures to show beside them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

import tomli
from pydantic import Field, PositiveFloat, model_validator

from sage_bench.errors import InputError, nearest_choice
from sage_bench.settings import Settings

Metric = Literal["macro_f1", "eq5", "accuracy", "balanced_accuracy", "detection_rate"]
HINDSIGHT = "best-on-test"
"""In a view or claim: the member of the portfolio with the best average on the scored rows."""
LATENCIES = {"row_ms": "ms, row by row", "batch_ms": "ms, batched"}


class Cited(Settings):
    """What a publication gives for one dataset. Scores and gains are percentages."""

    classes: int | None = None
    """If given, the figures are shown only beside a run with this many classes."""
    facts: dict[str, str] = Field(default={})
    scores: dict[str, dict[str, float]] = Field(default={})
    """By system, then by attack, `clean` or `average`."""
    gains: dict[str, dict[Literal["max", "mean"], float]] = Field(default={})
    """By rival."""
    row_ms: dict[str, float] = Field(default={})


class Figures(Settings):
    source: str = ""
    datasets: dict[str, Cited] = Field(default={})


class View(Settings):
    kind: str
    title: str = Field(min_length=1)
    track: str = "transfer"
    metric: Metric = "macro_f1"
    note: str = ""
    lead: bool = False
    """Show it straight after the answer, and on the console."""
    ablation: bool = False
    """Systems that only such views name are variants, and compete in no ranking."""

    def named(self) -> list[str]:
        """The systems that it needs."""
        return []


class Listing(View):
    systems: list[str] = Field(default=[])
    """By default the portfolio."""
    cite: bool = False
    """Put the published figures beside ours."""

    def named(self) -> list[str]:
        return self.systems


class Scored(Listing):
    """`attacks`: a score for each attack and system. `averages`: for each system and dataset."""

    also: list[Metric] = Field(default=[])
    """Further scores to tabulate beside `metric`."""
    show: Literal["table", "figure", "both"] = "table"


class Gains(Listing):
    """How far `system` is above each of `systems`, as ratios and in points."""

    system: str

    def named(self) -> list[str]:
        return [self.system, *self.systems]


class Curves(View):
    """Scores over the share of labels that each selector learnt from, and how many it read."""

    series: dict[str, list[str]] = Field(min_length=1)
    """For each curve, its selectors."""

    def named(self) -> list[str]:
        return [system for systems in self.series.values() for system in systems]


class Claim(Settings):
    """A statement about `system` and `rival`, tested on their differences seed by seed."""

    text: str
    system: str
    rival: str
    track: str = "transfer"
    metric: Metric | Literal["row_ms", "batch_ms"] = "macro_f1"
    attack: str | None = None
    """By default the average over attacks."""
    within: PositiveFloat | None = None
    """The system is at most this many points below the rival. Without it, it is above."""
    times: PositiveFloat = 1
    """For a latency: the system is at least this many times as fast."""

    @model_validator(mode="after")
    def _uses_every_key(self) -> Claim:
        for key in ("within", "attack") if self.metric in LATENCIES else ("times",):
            if key in self.model_fields_set:
                raise ValueError(f"{key!r} does not apply to the metric {self.metric!r}")
        return self

    def named(self) -> list[str]:
        return [self.system, self.rival]


KINDS: dict[str, type[View]] = {
    "datasets": Listing,
    "attacks": Scored,
    "averages": Scored,
    "gains": Gains,
    "latency": Listing,
    "labels": Curves,
}


class Declared(Settings):
    """The keys of `[report]`."""

    figures: str | dict[str, Any] = Field(default={})
    """A TOML file of published figures. Results hold its content instead."""
    views: list[dict[str, Any]] = Field(default=[], max_length=200)
    claims: list[dict[str, Any]] = Field(default=[], max_length=1000)
    lenient: bool = False
    """Leave out what names a missing system or track, as a suite that inherits `[report]` does."""


class Report:
    """A checked `[report]`."""

    LISTS: ClassVar = ("views", "claims")

    def __init__(self, values: Mapping[str, Any], place: str, folder: Path | None = None):
        """Without a `folder`, no file is read."""
        declared = Declared.parse(values, place)
        self.place, self.lenient = place, declared.lenient
        figures = declared.figures
        if isinstance(figures, str):
            figures = _read(folder / figures, place) if folder else {}
        self.figures = Figures.parse(figures, f"{place} figures")
        self.views = [_view(v, f"{place} views[{i}]") for i, v in enumerate(declared.views)]
        self.claims = [
            Claim.parse(c, f"{place} claims[{i}]") for i, c in enumerate(declared.claims)
        ]

    def check(self, scored: Mapping[str, list[str]], attacks: list[str]) -> None:
        """Hold every reference to `scored`, the names of the systems that each track scores."""
        for key in self.LISTS:
            kept = []
            for i, item in enumerate(getattr(self, key)):
                if (fault := next(_faults(item, scored, attacks), None)) is None:
                    kept.append(item)
                elif not self.lenient:
                    raise InputError(f"{self.place} {key}[{i}]: {fault}")
            setattr(self, key, kept)

    def dump(self) -> dict[str, Any]:
        parts = {
            key: [item.model_dump(exclude_defaults=True) for item in getattr(self, key)]
            for key in self.LISTS
        }
        whole = {"figures": self.figures.model_dump(exclude_defaults=True), **parts}
        return {key: value for key, value in whole.items() if value}

    @property
    def variants(self) -> set[str]:
        named = [
            {s for v in self.views if v.ablation is a for s in v.named()} for a in (True, False)
        ]
        return named[0] - named[1]


def _read(path: Path, place: str) -> dict[str, Any]:
    try:
        return tomli.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError, OSError) as error:
        raise InputError(f"{place} figures: cannot read {path} as TOML: {error}") from error


def _view(values: dict[str, Any], place: str) -> View:
    if (kind := str(values.get("kind", ""))) not in KINDS:
        raise InputError(f"{place}: there is no kind {kind!r}. {nearest_choice(kind, KINDS)}")
    return KINDS[kind].parse(values, place)


def _faults(
    item: View | Claim, scored: Mapping[str, list[str]], attacks: list[str]
) -> Iterator[str]:
    wanted = [("the suite has no track", item.track, list(scored))]
    systems = [*scored.get(item.track, []), HINDSIGHT]
    wanted += [(f"{item.track} scores no system", name, systems) for name in item.named()]
    if isinstance(item, Claim) and item.attack:
        wanted.append(("the suite has no attack", item.attack, attacks))
    for message, name, valid in wanted:
        if name not in valid:
            yield f"{message} {name!r}. {nearest_choice(name, valid)}"
