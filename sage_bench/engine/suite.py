"""Suites: read from TOML and checked whole before any work starts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import tomli
from pydantic import Field, NonNegativeInt

from sage_bench.contracts import SearchTrack, Track
from sage_bench.data.space import Scaling
from sage_bench.errors import InputError, nearest_choice, refuse_url, require
from sage_bench.plugins.entries import Entry, EntryReader
from sage_bench.plugins.registry import Registry
from sage_bench.report.declared import Report
from sage_bench.results import CEILING, CLEAN, ORACLE, RESERVED, UNDEFENDED
from sage_bench.settings import Settings

SHIPPED = Path(__file__).parents[1] / "suites"
MAX_EXTEND = 16
MAX_SCORES = 100_000
"""Of datasets x seeds x systems x attacks, for each of which a plan holds some steps."""
LISTS = ("datasets", "attacks", "defenses", "selectors")


class SuiteFile(Settings):
    """The keys of a suite file."""

    format: Literal[1] = 1
    name: str = ""
    extend: str | None = None
    seeds: list[NonNegativeInt] = Field(default=[0], min_length=1, max_length=1000)
    scaling: Scaling = "standard"
    datasets: list[Any] = Field(min_length=1)
    attacks: list[Any] = Field(default=[])
    defenses: list[Any] = Field(default=[])
    selectors: list[Any] = Field(default=[])
    add: list[Any] = Field(default=[], max_length=1000)
    """More defenses or selectors, entered as `--add` enters them."""
    portfolio: list[str] | None = None
    model: dict[str, Any] = Field(default={})
    tracks: dict[str, dict[str, Any]] = Field(default={})
    report: dict[str, Any] = Field(default={})


@dataclass(frozen=True)
class TrackEntry:
    """A `[tracks.NAME]`, with the entries of any attacks that it adds."""

    entry: Entry
    attacks: list[Entry]
    selectors: list[str] | None

    @classmethod
    def read(
        cls,
        name: str,
        given: Mapping[str, Any],
        reader: EntryReader,
        known: list[Entry],
        place: str,
    ) -> TrackEntry:
        """`known` are the suite's attacks, whose names stand for their entries."""
        place, own, attacks = f"{place}: [tracks.{name}]", dict(given), []
        if "use" in own:
            raise InputError(f"{place}: unknown key 'use'. The table's name picks the track.")
        searches = issubclass(reader.registry.methods["tracks"][name].cls, SearchTrack)
        for item in own.pop("attacks") if searches and isinstance(own.get("attacks"), list) else ():
            named = [entry for entry in known if entry.name == item]
            attacks += named or reader.read_all("attacks", [item], place)
        entry = reader.read("tracks", own | {"use": name}, place)
        return cls(entry, attacks, entry.parameters["selectors"])

    @cached_property
    def track(self) -> Track:
        track: Track = self.entry.build()
        return track

    def dump(self, private: bool = False) -> dict[str, Any]:
        added = {"attacks": [entry.dump(private) for entry in self.attacks]} if self.attacks else {}
        parameters = self.entry.parameters if private else self.entry.shared
        return parameters | {"selectors": self.selectors} | added


@dataclass(frozen=True)
class Suite:
    """What to run, with every name resolved and every default filled in."""

    name: str
    seeds: list[int]
    scaling: Scaling
    datasets: list[Entry]
    attacks: list[Entry]
    defenses: list[Entry]
    selectors: list[Entry]
    portfolio: list[str]
    model: Entry
    tracks: dict[str, TrackEntry]
    default_track: TrackEntry
    """As the suite states it, or else with its defaults."""
    report: Report

    @property
    def every_attack(self) -> list[Entry]:
        """The suite's, and those that its tracks add."""
        return self.attacks + [entry for track in self.tracks.values() for entry in track.attacks]

    def dump(self, private: bool = False) -> dict[str, Any]:
        """The `suite` of `results.json`, itself a valid suite. `private` keeps its paths whole."""
        return {
            "name": self.name,
            "seeds": self.seeds,
            "scaling": self.scaling,
            **{kind: [entry.dump(private) for entry in getattr(self, kind)] for kind in LISTS},
            "portfolio": self.portfolio,
            "model": _without_defaults(self.model, private),
            "tracks": {name: track.dump(private) for name, track in self.tracks.items()},
            "report": self.report.dump(),
        }


def _without_defaults(model: Entry, private: bool) -> dict[str, Any]:
    """The default model needs no `use`."""
    use = {} if vars(model.method.cls).get("default") else {"use": model.method.name}
    return use | (model.parameters if private else model.shared)


def load(
    source: Path | str | Mapping[str, Any],
    registry: Registry,
    datasets: Sequence[Any] = (),
    seeds: Sequence[int] = (),
    add: Sequence[Any] = (),
    tracks: Sequence[str] = (),
) -> Suite:
    """Read a suite: a path, a shipped suite's name, or a mapping. The rest override its keys."""
    values, origins = _read(source, Path.cwd())
    place = "suite" if isinstance(source, Mapping) else str(source)
    if seeds:
        values["seeds"] = list(seeds)
    if isinstance(values.get("tracks"), Mapping):  # from Python, a key may be a track's class
        values["tracks"] = {
            registry.adopt(key).name if isinstance(key, type) else key: settings
            for key, settings in values["tracks"].items()
        }
    file = SuiteFile.parse(values, place)
    lists = {
        kind: EntryReader(registry, origins[kind]).read_all(kind, list(values[kind]), place)
        if kind in values
        else []
        for kind in LISTS
    }
    default = registry.default("tracks")
    for name in file.tracks:
        require(name, registry.methods["tracks"], f"{place}: there is no track")
    for name in tracks:
        require(name, registry.methods["tracks"], "--track: there is no track")
    stated = dict(file.tracks) or {default: {}}
    stated |= {name: {} for name in tracks if name not in stated}
    reader = EntryReader(registry, origins.get("tracks", Path.cwd()))
    entries = {
        name: TrackEntry.read(
            name, values.get("tracks", {}).get(name, {}), reader, lists["attacks"], place
        )
        for name in [*stated, default]
    }
    model = {"use": registry.default("models")} | dict(values.get("model", {}))
    suite = Suite(
        name=file.name or ("suite" if isinstance(source, Mapping) else Path(source).stem),
        seeds=list(dict.fromkeys(file.seeds)),
        scaling=file.scaling,
        **lists,
        portfolio=[e.name for e in lists["defenses"]] if file.portfolio is None else file.portfolio,
        model=EntryReader(registry, origins.get("model", Path.cwd())).read(
            "models", model, f"{place}: [model]"
        ),
        tracks={name: entries[name] for name in stated},
        default_track=entries[default],
        report=Report(file.report, f"{place}: [report]", origins.get("report")),
    )
    for i, item in enumerate(values.get("add", [])):
        own = EntryReader(registry, origins["add"])
        suite = _with_system(suite, item, own, f"{place}: add[{i}]")
    reader = EntryReader(registry, Path.cwd())
    for item in add:
        suite = _with_system(suite, item, reader, "--add")
    _check_names(suite, registry, place)
    _check_report(suite)
    _follow_renamed_datasets(suite)
    suite = _on_datasets(suite, datasets, reader) if datasets else suite
    _check_size(suite, place)
    return suite


def _read(
    source: Path | str | Mapping[str, Any], folder: Path, depth: int = 0
) -> tuple[dict[str, Any], dict[str, Path]]:
    """A suite's keys over those of the suites it extends, and the folder that each came from."""
    if isinstance(source, Mapping):
        own = dict(source)
    else:
        path = _find(str(source), folder)
        try:
            own = tomli.loads(path.read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError, OSError) as error:
            hint = "" if path.suffix == ".toml" else ". `sage-bench init` writes one for a table."
            raise InputError(f"{source} is not a TOML file in UTF-8: {error}{hint}") from error
        folder = path.parent
    values: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    if isinstance(own.get("extend"), str):
        if depth == MAX_EXTEND:
            raise InputError(f"{source}: `extend` loops, or goes over {MAX_EXTEND} suites deep.")
        values, origins = _read(own["extend"], folder, depth + 1)
        values.pop("name", None)
        if isinstance(values.get("report"), dict):
            values["report"] |= {"lenient": True}
    return values | own, origins | dict.fromkeys(own, folder)


def _find(name: str, folder: Path) -> Path:
    shipped = {path.stem: path for path in SHIPPED.glob("*.toml")}
    if (folder / name).is_file():
        return (folder / name).absolute()
    if name in shipped:
        return shipped[name].resolve()
    refuse_url(name)
    beside = [str(Path(name).with_name(p.name)) for p in (folder / name).parent.glob("*.toml")]
    raise InputError(f"There is no suite {name!r}. {nearest_choice(name, [*shipped, *beside])}")


def _with_system(suite: Suite, item: Any, reader: EntryReader, place: str) -> Suite:
    """The suite with one more defense or selector, on every track and outside the portfolio."""
    table = reader.table(item, place)
    name = table.get("name", table.get("use"))
    if not (isinstance(item, str) and name in [e.name for e in suite.defenses + suite.selectors]):
        method, *others = reader.registry.find(str(table.get("use")), LISTS[2:], place)
        if others:
            raise InputError(f"{place}: {name!r} is a defense and a selector. List it as one.")
        entries: Any = [*getattr(suite, method.kind), reader.read(method.kind, table, place)]
        suite = replace(suite, **{method.kind: entries})
    tracks = dict(suite.tracks)
    for key, track in tracks.items():
        if track.selectors is not None and name in [e.name for e in suite.selectors]:
            tracks[key] = replace(track, selectors=sorted({*track.selectors, name}))
    return replace(suite, tracks=tracks)


def _on_datasets(suite: Suite, items: Sequence[Any], reader: EntryReader) -> Suite:
    own = {entry.name: entry for entry in suite.datasets}
    chosen = {}
    for item in items:
        if isinstance(item, str):
            known = [*own, *reader.registry.methods["datasets"]]
            require(item, known, "--dataset: there is no dataset named")
        entry = own.get(item) if isinstance(item, str) else None
        entry = entry or reader.read("datasets", item, "--dataset")
        chosen[entry.name] = entry
    return replace(suite, datasets=list(chosen.values()))


def _follow_renamed_datasets(suite: Suite) -> None:
    """`per_dataset` may call a dataset by its registered name, unless an entry has that name."""
    names = {entry.name for entry in suite.datasets}
    renamed = [entry for entry in suite.datasets if entry.method.name not in names]
    for entry in suite.every_attack + suite.defenses + suite.selectors:
        for dataset in renamed:
            if variant := entry.per_dataset.get(dataset.method.name):
                entry.per_dataset.setdefault(dataset.name, variant)


def _check_names(suite: Suite, registry: Registry, place: str) -> None:
    """Each name means one thing, and each reference finds it."""
    systems = suite.defenses + suite.selectors
    listed = [[e.name for e in entries] for entries in (suite.datasets, suite.attacks, systems)]
    listed += [[entry.name for entry in track.attacks] for track in suite.tracks.values()]
    for names in (*listed, suite.portfolio):
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(f"{place}: {name!r} is listed twice. Give each its own `name`.")
    datasets = [*(entry.name for entry in suite.datasets), *registry.methods["datasets"]]
    for entry in suite.every_attack + systems:
        if entry.name in RESERVED:
            raise InputError(f"{place}: the name {entry.name!r} is reserved. Give another `name`.")
        for dataset in entry.per_dataset:
            require(dataset, datasets, f"{place}: {entry.name}: per_dataset: there is no dataset")
    for name in suite.portfolio:
        members = [UNDEFENDED, *(entry.name for entry in suite.defenses)]
        require(name, members, f"{place}: portfolio: the suite has no defense")
    attacks = [entry.name for entry in suite.attacks]
    for entry in suite.selectors:
        if not suite.portfolio:
            raise InputError(f"{place}: the selector {entry.name!r} needs `defenses` to pick from.")
        for variant in (entry, *entry.per_dataset.values()):
            for name in variant.exclude:
                require(name, attacks, f"{place}: {entry.name}: exclude: the suite has no attack")
            if attacks and set(variant.exclude) == set(attacks):
                raise InputError(f"{place}: {entry.name} excludes every attack.")
    for key, track in suite.tracks.items():
        for name in track.selectors or []:
            selectors = [entry.name for entry in suite.selectors]
            require(name, selectors, f"{place}: [tracks.{key}]: the suite has no selector")


def _check_size(suite: Suite, place: str) -> None:
    systems = 1 + len(suite.defenses) + len(suite.selectors)
    size = len(suite.datasets) * len(suite.seeds) * systems * max(1, len(suite.attacks))
    if size > MAX_SCORES:
        raise InputError(
            f"{place}: datasets x seeds x systems x attacks comes to {size:,}; the limit is "
            f"{MAX_SCORES:,}. Run it in parts, with --dataset or --seed."
        )


def _check_report(suite: Suite) -> None:
    always = [UNDEFENDED, ORACLE, CEILING, *(entry.name for entry in suite.defenses)]
    selectors = [entry.name for entry in suite.selectors]
    scored = {
        name: always + (selectors if track.selectors is None else track.selectors)
        for name, track in suite.tracks.items()
    }
    suite.report.check(scored, [CLEAN, *(entry.name for entry in suite.every_attack)])
