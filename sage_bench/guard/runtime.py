"""Asking a guard about raw rows. Imports neither torch nor XGBoost."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import IO, Any, overload

import numpy as np
import pandas as pd

from sage_bench.data.layout import Layout
from sage_bench.errors import MethodError
from sage_bench.graph import open_graph
from sage_bench.guard import file
from sage_bench.guard.intake import Inputs, Intake
from sage_bench.guard.streams import typed_chunks

BATCH = 8192


class Guard:
    """A scored system, ready to answer raw rows. Several threads may ask it at once."""

    def __init__(self, manifest: file.Manifest, graphs: Mapping[str, bytes], threads: int = 1):
        self.manifest = manifest
        self.card = manifest.card
        """Where the guard came from, with its measured scores and their threat models."""
        self.classes = manifest.classes
        self._graphs = {name: open_graph(graphs[name], threads) for name in manifest.graphs}
        self._reads = {n: [i.name for i in g.get_inputs()] for n, g in self._graphs.items()}
        self._members = manifest.member_graphs
        raw = any(name != "x" for names in self._reads.values() for name in names)
        self._intake = Intake(manifest.space, manifest.repairs, raw)

    @classmethod
    def load(cls, path: Path | str, threads: int = 1) -> Guard:
        """Open a file that `sage-bench export` wrote. A damaged one raises `InputError`."""
        with file.blaming(Path(path)), np.errstate(all="raise", under="ignore"):
            guard = cls(*file.read(Path(path)), threads)
            guard._try_out()
            return guard

    @property
    def columns(self) -> list[str]:
        """The raw columns that a row needs."""
        return list(self._intake.repairs)

    @overload
    def predict(self, rows: Mapping[str, Any]) -> dict[str, Any]: ...
    @overload
    def predict(self, rows: pd.DataFrame | PathLike[str] | str) -> pd.DataFrame: ...
    def predict(self, rows: Any) -> Any:
        """Each row's `prediction`, its `score`, the `defense` chosen and any proven `radius`.

        One dict gives a dict. A DataFrame or a file gives a DataFrame, row for row.
        """
        if isinstance(rows, Mapping):
            return self._answer_one(self._intake.row(rows))
        if isinstance(rows, str | PathLike):
            return pd.concat(self.stream(Path(rows)), ignore_index=True)
        return self._answer(self._intake.frame(pd.DataFrame(rows)))

    def stream(
        self,
        source: Path | IO[bytes],
        layout: Layout | None = None,
        keep: Sequence[str] = (),
        note: Callable[[str], None] = warnings.warn,
    ) -> Iterator[pd.DataFrame]:
        """The answers for a file or a stream of any length, a few megabytes of it at a time.

        The columns in `keep` are copied beside them. `note` is told of words in number columns.
        """
        layouts = [layout] if layout else [Layout(), *self.manifest.layouts]
        for typed, kept in typed_chunks(source, layouts, self._intake, keep, note):
            answers = self._answer(typed)
            copied = kept.rename(columns=lambda n: f"{n} (input)" if n in answers else n)  # noqa: B023
            yield pd.concat([copied, answers], axis=1)

    def _answer(self, typed: pd.DataFrame) -> pd.DataFrame:
        classes, chosen = np.zeros((2, len(typed)), np.int64)
        score, radius = np.zeros((2, len(typed)), np.float32)
        whole = self._intake.batch(typed)
        for start in range(0, len(typed), BATCH):
            part = slice(start, start + BATCH)
            inputs = {name: rows[part] for name, rows in whole.items()}
            shares, chosen[part] = self._mixed(inputs)
            classes[part], score[part] = shares.argmax(1), shares.max(1)
            if file.RADIUS in self._graphs:
                radius[part] = self._radius(inputs, classes[part])
        _require_number(score.sum())
        answers = {
            "prediction": pd.Index(self.classes).take(classes),
            "score": score,
            "defense": pd.Index(self.manifest.members).take(chosen),
        }
        proven = {"radius": radius} if file.RADIUS in self._graphs else {}
        return pd.DataFrame(answers | proven, typed.index)

    def _answer_one(self, inputs: Inputs) -> dict[str, Any]:
        """Where one member answers, plain Python is quicker than arrays of one row."""
        weights = self._ask(file.ROUTER, inputs)[0].tolist() if len(self._members) > 1 else [1]
        chosen = weights.index(max(weights))
        if weights.count(0) == len(weights) - 1:
            scores = self._ask(self._members[chosen], inputs)[0].tolist()
            best = max(scores)
            answer, score = scores.index(best), 1 / sum(math.exp(s - best) for s in scores)
        else:
            shares = self._mixed(inputs, np.array([weights]))[0][0]
            answer, score = shares.argmax(), float(shares.max())
        _require_number(score)
        verdict = {
            "prediction": self.classes[answer],
            "score": score,
            "defense": self.manifest.members[chosen],
        }
        if file.RADIUS in self._graphs:
            verdict["radius"] = float(self._radius(inputs, np.array([answer], np.int64))[0])
        return verdict

    def _mixed(self, inputs: Inputs, weights: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The members' probabilities, mixed by the router's weights, and the heaviest member."""
        if weights is None:
            routed = len(self._members) > 1
            weights = self._ask(file.ROUTER, inputs) if routed else np.ones((len(inputs["x"]), 1))
        weights = weights / weights.sum(1, keepdims=True)
        shares = np.zeros((len(weights), len(self.classes)))
        for k in np.flatnonzero(weights.any(0)):
            rows = slice(None) if weights[:, k].all() else np.flatnonzero(weights[:, k])
            scores = self._ask(self._members[k], {n: part[rows] for n, part in inputs.items()})
            odds = np.exp(scores - scores.max(1, keepdims=True), dtype=np.float64)
            shares[rows] += odds * (weights[rows, k] / odds.sum(1))[:, None]
        return shares, weights.argmax(1)

    def _radius(self, inputs: Inputs, answers: np.ndarray) -> np.ndarray:
        return self._ask(file.RADIUS, inputs | {"answer": answers})

    def _ask(self, graph: str, inputs: Inputs) -> np.ndarray:
        return self._graphs[graph].run(["result"], {n: inputs[n] for n in self._reads[graph]})[0]

    def _try_out(self) -> None:
        """Ask every graph about a plain row, so that parts which do not fit show at once."""
        row = dict.fromkeys(self.columns, "") | {
            n.name: n.fill for n in self.manifest.space.numbers
        }
        inputs = self._intake.row(row)
        widths = dict.fromkeys(self._members, len(self.classes)) | {file.ROUTER: len(self._members)}
        for name, width in widths.items():
            if name in self._graphs and self._ask(name, inputs).shape != (1, width):
                raise ValueError(f"{name} does not give {width} numbers for a row.")
        self._answer_one(inputs)


def _require_number(score: float) -> None:
    if math.isnan(score):
        raise MethodError("The guard gave NaN scores.")
