"""One run on one dataset: the protocol that it followed, and what each of its systems is."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sage_bench.errors import InputError
from sage_bench.report.scores import Scores, blaming, by_track, entry, field
from sage_bench.results import CEILING, ORACLE, UNDEFENDED, Results

RANKED = "worst-case"
EVASION = "evasion"
UNSAVED = "unsaved"
UNSCORED = ("selectors", "save_rows")


@dataclass(frozen=True)
class System:
    """An entry of a run. Equal `identity` means the same name, code and settings."""

    name: str
    identity: str
    use: str
    parameters: str
    package: str
    command: str
    barred: str = ""
    """Why it can have no rank, whatever it scored."""


class Run:
    def __init__(self, path: Path, tracks: dict[str, Scores]):
        self.path, self.tracks, self.scores = path, tracks, tracks[RANKED]
        self.results, self.dataset = self.scores.results, self.scores.dataset
        self.splits = {split.seed: split.digest for split in self.dataset.splits}
        self.epsilons = [float(eps) for eps in self.scores.settings["eps"]]
        self.code = str(self.results.environment["code"]).partition("+")[0]
        suite, effort = self.results.suite, self.settings(RANKED)
        added, replayed = (
            {attack["name"]: self._here(attack) for attack in attacks}
            for attacks in (effort.pop("attacks", []), suite["attacks"])
        )
        self.protocol: dict[str, Any] = {
            "data": {
                "hash": self.dataset.digest,
                "rows read": self.dataset.rows_read,
                "max_rows": entry(self.results, "datasets", self.dataset.name).get("max_rows"),
                "kind": self.scores.standing or "whole",
            },
            "scaling": suite["scaling"],
            "threat": {"eps": effort.pop("eps"), "norm": effort.pop("norm", "linf")},
            "battery": effort | {"added attacks": added, "attacks": replayed},
            "model": suite["model"],
            "sage-bench": self.results.environment["sage-bench"],
        }
        """All that decides a score, but for the system and the seed."""
        names = [e["name"] for kind in ("defenses", "selectors") for e in suite[kind]]
        failed = {
            m for f in self.results.failures if f.dataset == self.dataset.name for m in f.missing
        }
        self.systems = [
            self._system(name)
            for name in [CEILING, UNDEFENDED, *names]
            if name in self.scores.systems or f"{RANKED}: {name}" in failed
        ]
        if strangers := set(self.scores.systems) - {ORACLE, *(s.name for s in self.systems)}:
            raise InputError(f"it scores {min(strangers)!r}, which its suite does not list.")

    def settings(self, track: str) -> dict[str, Any]:
        """A track's settings, less those that move no score."""
        stated = self.results.suite["tracks"].get(track, {})
        scored = {key: value for key, value in stated.items() if key not in UNSCORED}
        return scored | ({"limits": field(self.dataset, "constraints")} if track == EVASION else {})

    def differences(self, other: Run) -> list[str]:
        """What keeps this run from being ranked with `other`, its own values first."""
        found = list(_differences(self.protocol, other.protocol))
        shared = sorted(self.splits.keys() & other.splits.keys())
        if self.protocol["data"] == other.protocol["data"]:
            found += [f"split (seed {s})" for s in shared if self.splits[s] != other.splits[s]]
        return found

    def _here(self, stated: Mapping[str, Any]) -> dict[str, Any]:
        """An entry's method and settings on this dataset."""
        own = stated.get("per_dataset", {}).get(self.dataset.name, stated)
        return {key: value for key, value in own.items() if key not in ("name", "per_dataset")}

    def _system(self, name: str) -> System:
        results = self.results
        if name in (CEILING, UNDEFENDED):
            version = results.environment["sage-bench"]
            return System(name, name, name, "", f"sage-bench {version}", results.command)
        kind = "defenses" if entry(results, "defenses", name) else "selectors"
        stated = self._here(entry(results, kind, name))
        methods = {(m.kind, m.name): m for m in results.methods}
        method = methods[kind, name]
        parts: list[Any] = [name, stated, method.package, method.version, method.code]
        barred = ""
        if method.code == UNSAVED:
            parts.append(str(self.path.resolve()))
        if kind == "selectors":
            examples = self.settings("transfer")
            strategy = methods.get(("strategies", stated.get("strategy", {}).get("name")))
            members = [self._system(m).identity for m in results.suite["portfolio"] if m != name]
            parts += [members, examples, strategy and strategy.code]
            barred = "learnt from test rows" if examples.get("same_rows") else ""
        identity = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
        package = f"{method.package} {method.version}".strip()
        return System(
            name, identity, method.use, _parameters(stated), package, results.command, barred
        )


def read(path: Path) -> list[Run]:
    """A results file's runs, one for each dataset."""
    results = Results.load(path)
    with blaming(path):
        tracks = by_track(results)
        if RANKED not in tracks:
            raise InputError(
                f"there are no {RANKED} scores, and only those rank. Run with --track {RANKED}, "
                "or run the suite leaderboard."
            )
        return [
            Run(
                path, {s.track: s for ss in tracks.values() for s in ss if s.dataset is own.dataset}
            )
            for own in tracks[RANKED]
        ]


def _parameters(stated: Mapping[str, Any]) -> str:
    given = {k: v["use"] if k == "strategy" else v for k, v in stated.items() if k != "use"}
    return ", ".join(f"{k} = {json.dumps(v)}" for k, v in given.items() if v is not None)


def _differences(ours: Any, theirs: Any, place: str = "") -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from _differences(ours.get(key), theirs.get(key), f"{place} {key}".strip())
    elif ours != theirs:
        yield f"{place} ({_brief(ours)}, not {_brief(theirs)})"


def _brief(value: Any) -> str:
    if value is None or isinstance(value, dict):
        return "absent" if value is None else "present"
    return value[:12] if isinstance(value, str) else json.dumps(value)[:60]
