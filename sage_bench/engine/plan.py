"""From a suite to its steps, with every file found and hashed before any work starts."""

from __future__ import annotations

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
import torch

from sage_bench.data.output import file_hash
from sage_bench.engine import fingerprint
from sage_bench.engine.builder import StepBuilder
from sage_bench.engine.steps import Call, Step, digest
from sage_bench.engine.suite import Suite
from sage_bench.errors import InputError, nearest_choice, refuse_url, require
from sage_bench.evaluation import stages
from sage_bench.plugins.entries import Entry


class Measure(NamedTuple):
    """A step that gives a finding, and where that finding belongs."""

    dataset: str
    seed: int
    track: str
    system: str
    step: Step


def default_data_dir() -> Path:
    return Path(os.environ.get("SAGE_BENCH_DATA") or platformdirs.user_data_path("sage-bench"))


def pick_device(device: str) -> str:
    require(device, ["cpu", "cuda", "auto"], "--device: there is no device")
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch sees no GPU here. Use --device cpu.")
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


@dataclass
class Plan:
    """Every step of one run. `tracks` are the names of those to run; by default the suite's."""

    suite: Suite
    data_dir: Path
    device: str
    tracks: list[str]
    generated: Sequence[str] = ()
    """The datasets to suggest where files are missing."""

    def __post_init__(self) -> None:
        self.tracks = [name for name in self.suite.tracks if name in self.tracks or not self.tracks]
        hardware = torch.cuda.get_device_name() if self.device == "cuda" else platform.machine()
        self.environment = fingerprint.environment() | {"device": self.device, "hardware": hardware}
        self._calls: dict[int, Call] = {}
        self._find_data()
        setting = digest(self.environment)
        self.builders = [
            StepBuilder(
                self.suite, entry, seed, self.device, setting, str(self._folder(entry)), self.call
            )
            for entry in self.suite.datasets
            for seed in self.suite.seeds
        ]
        self.measures = [
            Measure(builder.dataset.name, builder.seed, track, system, step)
            for track in self.tracks
            for builder in self.builders
            for system, step in builder.on(track).plan()
        ]

    def descriptions(self, builder: StepBuilder) -> tuple[Step, Step]:
        """The steps that describe a builder's table and its split."""
        return (
            builder.step("load", "describe", stages.describe_table, data=builder.table),
            builder.step("load", "describe", stages.describe_split, split=builder.split),
        )

    @property
    def loading(self) -> list[Step]:
        """The steps that read users' files. They run first, to meet bad input early."""
        models = [
            s for builder in self.builders for s in builder.defenses.values() if s.stage == "load"
        ]
        return [s for b in self.builders for s in (*self.descriptions(b), *b.checks)] + models

    @property
    def has_plugins(self) -> bool:
        """Whether any method comes from outside this package."""
        return any(call.entry.method.package != "sage-bench" for call in self._calls.values())

    def call(self, entry: Entry) -> Call:
        if id(entry) not in self._calls:
            files = {}
            for path in entry.build().files(self._folder(entry)):
                if not path.is_file():
                    refuse_url(path)
                    beside = (p.name for p in path.parent.glob("*"))
                    hint = nearest_choice(path.name, beside) if path.parent.is_dir() else ""
                    raise InputError(f"{entry.name}: there is no file {path}. {hint}".strip())
                files[str(path)] = file_hash(path)
            self._calls[id(entry)] = Call(entry, fingerprint.method_code(entry.method.cls), files)
        return self._calls[id(entry)]

    def methods(self) -> list[dict[str, Any]]:
        """Where each entry's code came from."""
        found = {
            (call.entry.method.kind, call.entry.name): {
                "kind": call.entry.method.kind,
                "name": call.entry.name,
                "use": call.entry.method.name,
                "package": call.entry.method.package,
                "version": call.entry.method.version,
                "code": call.code.partition("+")[0],
            }
            for call in self._calls.values()
        }
        return list(found.values())

    def _folder(self, entry: Entry) -> Path:
        return self.data_dir.absolute() / entry.method.name

    def _find_data(self) -> None:
        """Name every dataset whose files are missing, and the ways on."""
        missing = {}
        for entry in self.suite.datasets:
            try:
                self.call(entry)
            except InputError as error:
                missing[entry.name] = error
        if missing:
            lines = [str(error) for error in missing.values()]
            if there := [e.name for e in self.suite.datasets if e.name not in missing]:
                lines.append(f"To run on what is there, add: --dataset {' --dataset '.join(there)}")
            for name in self.generated:
                lines.append(f"To try the suite on generated rows, add: --dataset {name}")
            raise InputError("\n".join(lines))
