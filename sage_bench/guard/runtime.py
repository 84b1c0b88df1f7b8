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
from sage_bench.data.pipes import Pipe
from sage_bench.guard import file
from sage_bench.guard.intake import Batch, Inputs, Intake
from sage_bench.guard.streams import Stream, ways_to_read
from sage_bench.models.graph import open_graph

BATCH = 8192
NO_SCORE = "the detector gives no score for it."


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
        self.intake = Intake(manifest.space, manifest.repairs, raw)
        self._benign = self.classes.index(manifest.benign) if manifest.benign is not None else None
        self._bounds = manifest.space.bounds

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
        return list(self.intake.repairs)

    @overload
    def predict(self, rows: Mapping[str, Any]) -> dict[str, Any]: ...
    @overload
    def predict(self, rows: pd.DataFrame | PathLike[str] | str) -> pd.DataFrame: ...
    def predict(self, rows: Any) -> Any:
        """Each row's `prediction`, `score`, `defense`, any proven `radius`, and `attack_score`.

        A row that cannot be scored has none of them, but an `error`. One dict gives a dict. A
        DataFrame or a file gives a DataFrame, row for row.
        """
        if isinstance(rows, str | PathLike):
            return pd.concat(self.stream(Path(rows)), ignore_index=True)
        if not isinstance(rows, Mapping):
            return self._answer(self.intake.frame(pd.DataFrame(rows)))
        taken = self.intake.row(rows)
        if not isinstance(taken, Batch):
            if verdict := self._answer_one(taken):
                return verdict
            taken = self.intake.odd_row(rows)
        answer = self._answer(taken).astype(object).iloc[0]
        return {key: None if pd.isna(value) else value for key, value in answer.items()}

    def stream(
        self,
        source: Path | IO[bytes] | Pipe,
        layout: Layout | None = None,
        keep: Sequence[str] = (),
        note: Callable[[str], None] = warnings.warn,
    ) -> Iterator[pd.DataFrame]:
        """The answers for a file of any length, in bounded memory, or for a pipe as its lines come.

        The columns in `keep` are copied beside them, as text. `note` is told of words that were
        read as gaps.
        """
        ways = ways_to_read(layout or Layout(), self.manifest.layouts)
        for batch, kept in Stream(self.intake, ways, keep, note).parts(source):
            answers = self._answer(batch)
            copied = kept.rename(columns=lambda n: f"{n} (input)" if n in answers else n)  # noqa: B023
            yield pd.concat([copied, answers], axis=1) if keep else answers

    def _answer(self, batch: Batch) -> pd.DataFrame:
        fit = np.flatnonzero(pd.isna(batch.errors))
        count = len(batch.errors)
        whole = self.intake.inputs(batch.frame if len(fit) == count else batch.frame.iloc[fit])
        log_p, chosen = np.full((count, len(self.classes)), np.nan), np.zeros(count, np.int64)
        radius = np.full(count, np.nan, np.float32)
        for start in range(0, len(fit), BATCH):
            rows, inputs = fit[start : start + BATCH], _rows(whole, slice(start, start + BATCH))
            log_p[rows], chosen[rows] = self._each_alone(inputs)
            if file.RADIUS in self._graphs:
                radius[rows] = self._ask(
                    file.RADIUS, inputs | {"answer": self._classes(log_p[rows])}
                )
        classes = self._classes(log_p)
        best = log_p[np.arange(count), classes]
        batch.refuse(np.flatnonzero(np.isnan(log_p).any(1)), lambda _: NO_SCORE)
        self._doubt_gaps(batch, classes)
        failed = pd.notna(batch.errors)
        log_p[failed] = best[failed] = np.nan
        answers = {
            "prediction": _named(self.classes, classes, failed),
            "score": np.exp(best).astype(np.float32),
            "defense": _named(self.manifest.members, chosen, failed),
        }
        if file.RADIUS in self._graphs:
            answers["radius"] = np.where(failed | self._unproven(batch), np.nan, radius)
        answers["attack_score"] = self._attack_score(log_p).astype(np.float32)
        answers["error"] = _named(batch.errors[failed].tolist(), failed.cumsum() - 1, ~failed)
        return pd.DataFrame(answers, batch.frame.index)

    def _classes(self, log_p: np.ndarray) -> np.ndarray:
        """The likeliest class; with a threshold, benign or else the likeliest attack."""
        if (threshold := self.manifest.threshold) is None:
            return log_p.argmax(1)
        ranked = log_p.copy()
        ranked[:, self._benign] = np.where(
            self._attack_score(log_p).clip(-1e30, 1e30) > threshold, -np.inf, np.inf
        )
        return ranked.argmax(1)

    def _doubt_gaps(self, batch: Batch, classes: np.ndarray) -> None:
        """No row passes as benign on the strength of a value that was filled in for it."""
        rows = batch.doubtful & pd.isna(batch.errors)
        rows = np.flatnonzero(rows if self._benign is None else rows & (classes == self._benign))

        def reason(row: int) -> str:
            names = [name for name, found in batch.surprises.items() if row in found]
            return f"it has no value for {', '.join(names)}, on which its verdict depends."

        for tried, inputs in self.intake.fillings(batch, rows):
            others = self._classes(self._each_alone(inputs)[0])
            batch.refuse(tried[others != classes[tried]], reason)

    def _unproven(self, batch: Batch) -> np.ndarray:
        """The rows that a proof does not speak of."""
        unproven = batch.absent.any(0) | batch.doubtful
        for number in self.manifest.space.numbers if self.manifest.radius_in_range else ():
            values = batch.frame[number.name].to_numpy()
            unproven |= (values < number.low) | (values > number.high)
        return unproven

    def _attack_score(self, log_p: np.ndarray) -> np.ndarray:
        """The log-odds of the attack classes against the benign one."""
        if self._benign is None:
            return np.full(len(log_p), np.nan)
        return _log_sum(np.delete(log_p, self._benign, 1))[:, 0] - log_p[:, self._benign]

    def _answer_one(self, inputs: Inputs) -> dict[str, Any] | None:
        """Where one member answers, plain Python is quicker than arrays of one row."""
        try:
            weights = self._ask(file.ROUTER, inputs)[0].tolist() if self._members[1:] else [1]
            chosen = weights.index(max(weights))
            if weights.count(0) == len(weights) - 1:
                scores = self._ask(self._members[chosen], inputs)[0].tolist()
            else:
                scores = self._mixed(inputs, np.array([weights]))[0][0].tolist()
        except Exception:  # a batch of one says why
            return None
        best = max(scores)
        answer, total = scores.index(best), sum([math.exp(s - best) for s in scores])
        if math.isnan(total):
            return None
        odds = None
        if (benign := self._benign) is not None:
            attacks = scores[:benign] + scores[benign + 1 :]
            top = max(attacks)
            odds = top - scores[benign] + math.log(sum([math.exp(s - top) for s in attacks]))
            if (threshold := self.manifest.threshold) is not None:
                answer = attacks.index(top)
                answer = (
                    answer + (answer >= benign)
                    if min(max(odds, -1e30), 1e30) > threshold
                    else benign
                )
        verdict = {
            "prediction": self.classes[answer],
            "score": math.exp(scores[answer] - best) / total,
            "defense": self.manifest.members[chosen],
        }
        if file.RADIUS in self._graphs:
            radius = float(self._ask(file.RADIUS, inputs | {"answer": np.array([answer])})[0])
            verdict["radius"] = radius if self._is_proven(inputs["x"][0]) else None
        return verdict | {"attack_score": odds, "error": None}

    def _is_proven(self, x: np.ndarray) -> bool:
        """The opposite of `_unproven`, for an ordinary row."""
        space = self.manifest.space
        inside = not self.manifest.radius_in_range or (x == x.clip(*self._bounds)).all()
        return bool(inside) and not x[list(space.marks.values())].any()

    def _each_alone(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """As `_mixed`. A row on which a graph fails gets NaN, and costs the others nothing."""
        count = len(inputs["x"])
        try:
            return self._mixed(inputs)
        except Exception:  # ONNX Runtime has many errors of its own
            if count == 1:
                return np.full((1, len(self.classes)), np.nan), np.zeros(1, np.int64)
        halves = slice(count // 2), slice(count // 2, None)
        log_p, chosen = zip(*(self._each_alone(_rows(inputs, h)) for h in halves), strict=True)
        return np.concatenate(log_p), np.concatenate(chosen)

    @np.errstate(invalid="ignore", divide="ignore")
    def _mixed(self, inputs: Inputs, weights: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The members' probabilities, mixed by the router's weights, as logs; and the heaviest."""
        if weights is None:
            routed = len(self._members) > 1
            weights = self._ask(file.ROUTER, inputs) if routed else np.ones((len(inputs["x"]), 1))
        weights = weights / weights.sum(1, keepdims=True)
        log_p = np.full((len(weights), len(self.classes)), -np.inf)
        for k in np.flatnonzero(weights.any(0)):
            rows = slice(None) if weights[:, k].all() else np.flatnonzero(weights[:, k])
            scores = self._ask(self._members[k], _rows(inputs, rows)).astype(np.float64)
            share = scores - _log_sum(scores)
            if not (weights[rows, k] == 1).all():
                share = np.logaddexp(log_p[rows], share + np.log(weights[rows, k, None]))
            log_p[rows] = share
        return log_p, weights.argmax(1)

    def _ask(self, graph: str, inputs: Inputs) -> np.ndarray:
        return self._graphs[graph].run(["result"], {n: inputs[n] for n in self._reads[graph]})[0]

    def _try_out(self) -> None:
        """Ask every graph about a plain row, so that parts which do not fit show at once."""
        space = self.manifest.space
        row: dict[str, Any] = {c.name: c.values[:1] or [""] for c in space.categories}
        inputs = self.intake.inputs(pd.DataFrame({n.name: [n.fill] for n in space.numbers} | row))
        shapes: dict[str, Any] = dict.fromkeys(self._members, (1, len(self.classes)))
        shapes |= {file.ROUTER: (1, len(self._members)), file.RADIUS: (1,)}
        for name in self._graphs:
            given = self._ask(name, inputs | {"answer": np.zeros(1, np.int64)})
            if given.shape != shapes[name] or np.isnan(given).any():
                raise ValueError(f"{name} does not give {shapes[name][-1]} numbers for a row.")


def _rows(inputs: Inputs, rows: slice | np.ndarray) -> Inputs:
    return {name: part[rows] for name, part in inputs.items()}


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """Each row's log of its summed exponentials, `(n, 1)`."""
    if logs.shape[1] == 1:
        return logs
    columns = np.ascontiguousarray(logs.T)  # sums over a few classes are quicker this way round
    top = columns.max(0)
    return (np.log(np.exp(columns - top).sum(0)) + top)[:, None]


def _named(names: list[str], index: np.ndarray, missing: np.ndarray) -> Any:
    return pd.Index([*names, ""]).array.take(np.where(missing, -1, index), allow_fill=True)
