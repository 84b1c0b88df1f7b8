"""The steps that tracks plan with, for one dataset and one seed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sage_bench.data.split import SHARES, split
from sage_bench.engine.steps import Call, Step, digest
from sage_bench.evaluation import selection, stages
from sage_bench.evaluation.stages import Rules
from sage_bench.plugins.entries import Entry
from sage_bench.results import UNDEFENDED, Stage
from sage_bench.settings import gather
from sage_bench.tracks.transfer import Transfer

if TYPE_CHECKING:
    from sage_bench.engine.suite import Suite
    from sage_bench.evaluation.track import Track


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
        """A step whose random numbers follow from the suite's seed and the labels in `seed`.

        Changing a label changes scores. Renaming a function or a system does not.
        """
        random_seed = int(digest([self.seed, *seed])[:8], 16)
        limits = [source.limit for source in gather(arguments, Step)]
        limit = min([(arguments.get("max_rows") or math.inf) / SHARES["test"], *limits])
        place = self.setting, self.dataset.name, self.seed, stage, name
        return Step(function, arguments, random_seed, *place, cost, limit)

    @cached_property
    def table(self) -> Step:
        """The `Labelled` table. It is the same for every seed."""
        arguments = {"dataset": self.call(self.dataset), "folder": self.folder}
        name = self.dataset.name
        return Step(stages.load, arguments, 0, self.setting, name, self.seed, "load", name, 1)

    @cached_property
    def split(self) -> Step:
        options: Any = {"scaling": self.suite.scaling, "max_rows": self.dataset.max_rows}
        return self.step(
            "load", "split", split, seed=["split"], data=self.table, cost=0.3, **options
        )

    def rows(self, parts: list[str], max_rows: int | None = None) -> Step:
        """The `Rows` of these parts of the split, on the device."""
        return self.step(
            "load",
            "+".join(parts),
            stages.sample,
            seed=["sample"],
            split=self.split,
            parts=parts,
            max_rows=max_rows,
            device=self.device,
        )

    @cached_property
    def attacks(self) -> list[Entry]:
        return [entry.on(self.dataset.name) for entry in self.suite.attacks]

    def attacked(self, attack: Entry, eps: float, rows: Step, rules: Rules | None = None) -> Step:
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
            rules=rules or Rules(),
        )

    @cached_property
    def defenses(self) -> dict[str, Step]:
        """The trained detectors, the undefended net first. Renaming one changes no score."""
        return self._trained(categories_move=False)

    def defenses_on(self, track: Track) -> dict[str, Step]:
        """A track whose attacker moves one-hot columns has defenses that were trained for it."""
        moving = isinstance(track, Transfer) and track.categories_move
        return self._trained(categories_move=True) if moving else self.defenses

    def _trained(self, categories_move: bool) -> dict[str, Step]:
        common: Any = {"split": self.split, "model": self.suite.model, "device": self.device}
        trained = {
            UNDEFENDED: self.step(
                "train", UNDEFENDED, stages.train, seed=["train"], cost=4, **common
            )
        }
        for entry in self.suite.defenses:
            if entry.on(self.dataset.name).build().raw:
                given: Any = {"defense": self.call(entry.on(self.dataset.name)), "data": self.table}
                trained[entry.name] = self.step(
                    "load", entry.name, stages.adopt, seed=["adopt"], **given, **common
                )
                continue
            trained[entry.name] = self.step(
                "train",
                entry.name,
                stages.train,
                seed=["train", entry.method.name],
                cost=15,
                defense=self.call(entry.on(self.dataset.name)),
                baseline=trained[UNDEFENDED],
                categories_move=categories_move,
                **common,
            )
        return trained

    def portfolio(self, track: Track) -> dict[str, Step]:
        defenses = self.defenses_on(track)
        return {name: defenses[name] for name in self.suite.portfolio}

    def selectors(self, track: Track) -> list[Entry]:
        return [
            entry.on(self.dataset.name)
            for entry in self.suite.selectors
            if track.selectors is None or entry.name in track.selectors
        ]

    def systems(self, track: Track) -> dict[str, Step]:
        """Every detector that a track scores, by name."""
        selected = {entry.name: self._selected(entry, track) for entry in self.selectors(track)}
        return self.defenses_on(track) | selected

    def choice(self, selector: Entry, track: Track) -> tuple[Step, Step]:
        """A selector's `SelectorRows`, and its `Choice` among them.

        A track that replays no attacks takes the selectors that the `transfer` track trains.
        """
        if not isinstance(track, Transfer):
            track = self.suite.tracks.get("transfer") or Transfer()
        assert isinstance(track, Transfer)
        sources = self.rows(track.learning_parts, track.max_rows)
        seen = [attack for attack in self.attacks if attack.name not in selector.exclude]
        examples = self.step(
            "select",
            "outcomes",
            selection.tabulate,
            seed=["tabulate"],
            cost=0.5,
            sets=[self.attacked(a, track.train_eps, sources, track.rules) for a in seen]
            or [sources],
            sources=sources,
            members=self.portfolio(track),
            baseline=self.defenses[UNDEFENDED],
            split=self.split,
            eps=track.train_eps,
            rules=track.rules,
            rank_per_attack=track.rank_per_attack,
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

    def _selected(self, selector: Entry, track: Track) -> Step:
        examples, choice = self.choice(selector, track)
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
