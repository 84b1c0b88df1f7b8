"""The steps that tracks plan with, for one dataset and one seed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from sage_bench.data.split import SHARES, split
from sage_bench.engine.steps import Call, Step, digest
from sage_bench.engine.suite import Suite, TrackEntry
from sage_bench.evaluation import selection, stages
from sage_bench.evaluation.latency import latency
from sage_bench.evaluation.stages import ThreatSettings
from sage_bench.plugins.entries import Entry
from sage_bench.results import UNDEFENDED, Stage
from sage_bench.settings import gather


class SelectorExamples(NamedTuple):
    """Steps for attacked copies of some rows, for those rows, and for the portfolio's members."""

    sets: list[Step]
    sources: Step
    members: dict[str, Step]


@dataclass
class StepBuilder:
    """Asking twice for the same thing gives a step with the same key, which runs once."""

    suite: Suite
    dataset: Entry
    seed: int
    device: str
    setting: str
    folder: str
    call: Callable[[Entry], Call]
    """Makes an entry a step's argument, for which the function gets a new instance."""
    track_name: str | None = None

    def on(self, track: str) -> StepBuilder:
        """The builder that one of the suite's tracks plans with."""
        return replace(self, track_name=track)

    def plan(self) -> Iterator[tuple[str, Step]]:
        return self._stated.track.plan(self)

    def step(
        self,
        stage: Stage,
        name: str,
        function: Callable[..., Any],
        /,
        *,
        seed: Sequence[Any] = (),
        cost: float = 0.05,
        **arguments: Any,
    ) -> Step:
        """`function(**arguments)`, in which a step stands for its result.

        Its random numbers follow from the suite's seed and the labels in `seed`, so renaming a
        function or a system changes no score. `cost` is about its seconds on 100,000 rows.
        """
        random_seed, setting = int(digest([self.seed, *seed])[:8], 16), self.setting
        if not function.__module__.startswith("sage_bench."):
            own = self.call(self._stated.entry)
            setting = digest([setting, own.code, own.files])
        limits = [source.limit for source in gather(arguments, Step)]
        limit = min([(arguments.get("max_rows") or math.inf) / SHARES["test"], *limits])
        place = setting, self.dataset.name, self.seed, stage, name
        return Step(function, arguments, random_seed, *place, cost, limit)

    @cached_property
    def table(self) -> Step:
        """The `Labelled` table. It is the same for every seed."""
        arguments = {"dataset": self.call(self.dataset), "folder": self.folder}
        name = self.dataset.name
        return Step(stages.load, arguments, 0, self.setting, name, self.seed, "load", name, 1)

    @cached_property
    def split(self) -> Step:
        given: Any = {"scaling": self.suite.scaling, "max_rows": self.dataset.max_rows}
        return self.step("load", "split", split, seed=["split"], cost=0.3, data=self.table, **given)

    def rows(self, parts: Sequence[str] = ("test",), max_rows: int | None = None) -> Step:
        """A `Sample` of these parts of the split, on the device."""
        given: Any = {"split": self.split, "parts": list(parts), "max_rows": max_rows}
        name = "+".join(parts)
        return self.step("load", name, stages.sample, seed=["sample"], device=self.device, **given)

    @cached_property
    def attacks(self) -> list[Entry]:
        """The suite's."""
        return [entry.on(self.dataset.name) for entry in self.suite.attacks]

    @cached_property
    def added_attacks(self) -> list[Entry]:
        """The track's own."""
        return [entry.on(self.dataset.name) for entry in self._stated.attacks]

    def attacked(
        self, attack: Entry, eps: float, rows: Step, settings: ThreatSettings | None = None
    ) -> Step:
        """`rows` after an attack on the undefended net."""
        return self.step(
            "attack",
            attack.name,
            stages.attack,
            seed=["attack", attack.method.name, eps, rows.name],
            cost=1.5,
            method=self.call(attack),
            detector=self.defenses[UNDEFENDED],
            rows=rows,
            split=self.split,
            eps=eps,
            settings=settings or ThreatSettings(),
        )

    @cached_property
    def defenses(self) -> dict[str, Step]:
        """The trained detectors, the undefended net first. Renaming one changes no score.

        A track whose attacker moves one-hot columns has defenses that were trained for that.
        """
        own = self._stated.track.selector_training()
        model = self.call(self.suite.model)
        common: Any = {"split": self.split, "model": model, "device": self.device}
        baseline = self.step("train", UNDEFENDED, stages.train, seed=["train"], cost=4, **common)
        trained = {UNDEFENDED: baseline}
        for entry in self.suite.defenses:
            given = common | {"defense": self.call(entry.on(self.dataset.name))}
            if entry.on(self.dataset.name).build().raw:
                given |= {"seed": ["adopt"], "data": self.table}
                trained[entry.name] = self.step("load", entry.name, stages.adopt, **given)
            else:
                given |= {"seed": ["train", entry.method.name], "cost": 15, "baseline": baseline}
                given["categories_move"] = bool(own and own.threat.categories_move)
                given["table"] = replace(self.table, deferred=True)
                trained[entry.name] = self.step("train", entry.name, stages.train, **given)
        return trained

    @cached_property
    def checks(self) -> list[Step]:
        """Steps that fail if the table lacks a level that a defense names."""
        given = {e.name: e.on(self.dataset.name).build().levels() for e in self.suite.defenses}
        return [
            self.step("load", name, stages.check_levels, data=self.table, defense=name, names=names)
            for name, names in given.items()
            if names
        ]

    @cached_property
    def portfolio(self) -> dict[str, Step]:
        return {name: self.defenses[name] for name in self.suite.portfolio}

    @cached_property
    def selectors(self) -> list[Entry]:
        """Those that the track scores."""
        names = self._stated.selectors
        entries = (entry for entry in self.suite.selectors if names is None or entry.name in names)
        return [entry.on(self.dataset.name) for entry in entries]

    @cached_property
    def systems(self) -> dict[str, Step]:
        """Every detector that the track scores, by name."""
        return self.defenses | {entry.name: self._selected(entry) for entry in self.selectors}

    def latency(self, system: str, detectors: list[Step], rows: Step) -> Step:
        """A finding of the time that it takes to ask all of `detectors`."""
        return self.step("evaluate", system, latency, members=detectors, rows=rows)

    def labels_read(self, selector: Entry) -> Step:
        """A finding of how many labels a selector cost."""
        choice = self.choice(selector)[1]
        return self.step("evaluate", selector.name, selection.labels_read, choice=choice)

    def choice(self, selector: Entry) -> tuple[Step, Step]:
        """The `SelectorRows` that a selector may learn from, and its `Choice` among them."""
        how, own = self._stated.track.selector_training(), self._examples
        if how is None and own is None:
            return replace(self, track_name=None).choice(selector)
        how = how or self.suite.default_track.track.selector_training()
        assert how
        if own is None:
            sources = self.rows(how.parts, how.max_rows)
            seen = [attack for attack in self.attacks if attack.name not in selector.exclude]
            sets = [self.attacked(attack, how.eps, sources, how.threat) for attack in seen]
            own = SelectorExamples(sets or [sources], sources, self.portfolio)
        examples = self.step(
            "select",
            "outcomes",
            selection.tabulate,
            seed=["tabulate"],
            cost=0.5,
            **own._asdict(),
            baseline=self.defenses[UNDEFENDED],
            split=self.split,
            eps=how.eps,
            settings=how.threat,
            rank_per_attack=how.rank_per_attack,
        )
        strategy = selector.strategy
        return examples, self.step(
            "select",
            strategy.name if strategy else "all labels",
            selection.choose,
            seed=["choose"],
            cost=18 * selector.budget if strategy else 0.05,
            examples=examples,
            strategy=strategy and self.call(strategy),
            budget=selector.budget,
        )

    @cached_property
    def _examples(self) -> SelectorExamples | None:
        return self._stated.track.selector_examples(self)

    @property
    def _stated(self) -> TrackEntry:
        return self.suite.tracks[self.track_name] if self.track_name else self.suite.default_track

    def _selected(self, selector: Entry) -> Step:
        examples, choice = self.choice(selector)
        return self.step(
            "select",
            selector.name,
            selection.select,
            seed=["select", selector.method.name],
            cost=15 * selector.budget,
            selector=self.call(selector),
            examples=examples,
            choice=choice,
        )
