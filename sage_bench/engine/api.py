"""Loading, training and evaluating from Python, with the command's own steps and cache."""

from __future__ import annotations

import copy
import hashlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import pandas as pd
import torch
from pydantic import PrivateAttr
from torch import Tensor, nn

from sage_bench.contracts import Defense, SearchTrack
from sage_bench.data.rows import Rows
from sage_bench.data.space import Scaling
from sage_bench.data.split import Split
from sage_bench.engine.collect import collect
from sage_bench.engine.runner import Run
from sage_bench.engine.steps import Step
from sage_bench.errors import InputError
from sage_bench.evaluation.finding import Attacked
from sage_bench.results import UNDEFENDED, Results

OWN = "detector"
"""The name of a detector that `train` did not give."""

_trained: WeakKeyDictionary[nn.Module, tuple[Any, str, str]] = WeakKeyDictionary()
"""For each detector that `train` gave: its entry, its step's key, and a hash of it as it was."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Data(Split):
    """One seed's split of a dataset. Each part has encoded rows `x` and classes `y`."""

    frame: pd.DataFrame
    """All rows as they were read. A part's `source` gives its rows' positions here."""
    suite: Mapping[str, Any]
    options: Mapping[str, Any]
    files: Mapping[str, str]
    """The hash of each file that was read."""

    def __repr__(self) -> str:
        rows = f"{len(self.train):,} training and {len(self.test):,} test rows"
        return f"Data({rows} of {self.classes})"


@dataclass(frozen=True)
class AttackedRows(Rows):
    """The attacked test rows behind one record, and the detector's `answer` to each."""

    answer: Tensor
    attack: str
    eps: float | None
    budget: str | None


class Evaluation(Results):
    """One detector's results on one track, with the rows behind them."""

    _attacked: list[AttackedRows] = PrivateAttr(default_factory=list)

    @property
    def attacked(self) -> list[AttackedRows]:
        """For each record whose track keeps them, its rows."""
        return self._attacked

    def outcomes(self) -> pd.DataFrame:
        """A line for each of those rows: its class, the answer, and whether that is right."""
        parts = [
            pd.DataFrame(
                {"attack": rows.attack, "eps": rows.eps, "budget": rows.budget}
                | {"source": rows.source, "y": rows.y, "answer": rows.answer}
                | {"right": rows.answer == rows.y}
            ).astype({"eps": float})
            for rows in self.attacked
        ]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def load_dataset(
    dataset: Any,
    seed: int = 0,
    *,
    data_dir: Path | str | None = None,
    cache_dir: Path | str | None = None,
    scaling: Scaling = "standard",
    model: Mapping[str, Any] | None = None,
    plugins: Sequence[Path | str] = (),
    device: str = "cpu",
    **settings: Any,
) -> Data:
    """Read, split and encode a dataset: a name, a class or an instance, with its `settings`.

    `model` is the suite's `[model]`, for all that is trained on these rows.
    """
    suite = {"datasets": [{"use": dataset, **settings}], "seeds": [seed], "scaling": scaling}
    suite["model"] = dict(model or {})
    options: Any = {"data_dir": data_dir, "cache_dir": cache_dir}
    options |= {"plugins": plugins, "device": device}
    run = Run(suite, **options)
    (steps,) = run.plan.builders
    data, split = _values(run, [steps.table, steps.split])
    # Later calls must find the same files, whatever the working folder is by then.
    entry, plan = steps.dataset, run.plan
    suite["datasets"] = [{"use": dataset, **settings, **entry.parameters}]
    options |= {"data_dir": plan.data_dir.absolute(), "cache_dir": run.cache.folder}
    options["plugins"] = [file.path.absolute() for file in run.registry.files]
    frame, files = data.table.frame, plan.call(entry).files
    return Data(**vars(split), frame=frame, suite=suite, options=options, files=files)


def train(defense: Any, data: Data, **settings: Any) -> nn.Module:
    """The detector of a defense: a name, a class or an instance. "none" is the undefended net."""
    entry = None if defense == UNDEFENDED and not settings else {"use": defense, **settings}
    run = _run(data, entry)
    *_, step = run.plan.builders[0].defenses.values()
    *_, detector = _values(run, [*run.plan.builders[0].checks, step])
    _trained[detector] = entry, step.key, _digest(detector)
    return detector


def evaluate(detector: nn.Module, data: Data, track: str, **settings: Any) -> Evaluation:
    """Score a torch module from `data`'s encoded rows to class scores, on a track.

    `settings` are the track's. `attacks` go to a track that aims them at the detector, and are
    otherwise the suite's. A detector from `train` that is unchanged is answered from the cache.
    """
    keys: dict[str, Any] = {"portfolio": [], "tracks": {track: {}}}
    if not isinstance(_run(data, None, **keys).suite.tracks[track].track, SearchTrack):
        keys["attacks"] = settings.pop("attacks", [])
    keys["tracks"] = {track: settings}
    entry, key, digest = _trained.get(detector, (None, "", ""))
    run = _run(data, entry, **keys)
    # On other rows, or for a track that trains defenses in its own way, the entry is another net.
    *_, step = run.plan.builders[0].on(track).defenses.values()
    if step.key != key or digest != _digest(detector):
        run = _run(data, {"use": _given(detector), "name": OWN}, **keys)
    plan, steps = run.plan, run.plan.builders[0].on(track)
    *_, system = steps.defenses
    plan.measures = [m for m in plan.measures if m.system == system]
    wanted = [m.step for m in plan.measures]
    wanted += run.suite.tracks[track].track.attacked_rows(steps, system)
    findings = _values(run, [*wanted, *plan.loading])[: len(wanted)]
    results = Evaluation(**vars(collect(plan, run.execution, [track], "")[0]))
    results._attacked = [_rows(kept, data) for finding in findings for kept in finding.attacked]
    return results


def _run(data: Data, defense: Any, **keys: Any) -> Run:
    run = Run({**data.suite, "defenses": [defense] * bool(defense), **keys}, **data.options)
    if run.plan.call(run.suite.datasets[0]).files != data.files:
        raise InputError("The dataset's files have changed since `load_dataset`. Load it again.")
    return run


def _values(run: Run, steps: list[Step]) -> list[Any]:
    with run.cache.in_use():
        run.execution.run(steps)
        return run.execution.values(steps)


class _Converting(nn.Module):
    """Gives a module its rows in the type of its weights."""

    def __init__(self, module: nn.Module, dtype: torch.dtype):
        super().__init__()
        self.module, self.dtype = module, dtype

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x.to(self.dtype))


def _given(detector: nn.Module) -> type[Defense]:
    if isinstance(detector, torch.jit.ScriptModule):
        raise InputError("A TorchScript module cannot be copied. Give the module it was made from.")
    dtype = next((p.dtype for p in detector.parameters()), torch.float32)
    if dtype != torch.float32:
        detector = _Converting(detector, dtype)

    class Given(Defense):
        token: str = uuid.uuid4().hex
        """A module may run any code, so the cache never answers for it."""

        def fit(self, task: Any) -> nn.Module:
            return copy.deepcopy(detector)

    return Given


def _digest(detector: nn.Module) -> str:
    return hashlib.sha256(cloudpickle.dumps(detector)).hexdigest()


def _rows(kept: Attacked, data: Data) -> AttackedRows:
    x = torch.from_numpy(data.space.encode(data.frame, kept.source.numpy()))
    x[:, kept.columns] = kept.values
    return AttackedRows(x, kept.y, kept.source, kept.answer.long(), **kept.condition)
