from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pydantic import Field
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.defenses.own_model.inputs import Feed, find
from sage_builtin.defenses.own_model.saved import Saved, open_model

if TYPE_CHECKING:
    import numpy as np

LEAST = 1e-30
"""The probability that stands for 0, so that scores are finite."""
SLACK = 0.15
"""A guessed order of classes is refused if another gains this much balanced accuracy."""


class Running(nn.Module):
    """Runs an ONNX graph from raw rows to one matrix."""

    def __init__(self, content: bytes):
        super().__init__()
        self.content = content
        self._session: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_session": None}

    def forward(self, **raw: np.ndarray) -> Tensor:
        self._session = self._session or sb.open_graph(self.content, torch.get_num_threads())
        read = [value.name for value in self._session.get_inputs()]
        parts = [
            self._session.run(None, {name: raw[name][start : start + 4096] for name in read})[0]
            for start in range(0, len(raw["numbers"]) or 1, 4096)
        ]
        return torch.cat([*map(torch.from_numpy, parts)])

    def to_onnx(self, graph: sb.Graph, *raw: str) -> str:
        model = sb.read_graph(self.content)
        return graph.include(model, {value.name: value.name for value in model.graph.input})[0]


class OwnModel(sb.Defense):
    """Your own trained model, as XGBoost's JSON or as ONNX, fed your raw columns.

    Give it rows that it was not trained on: on its training rows it looks better than it is.
    """

    raw = True

    path: Path
    """The model's file. Never a pickle."""
    columns: list[str] | None = None
    """Its inputs in its order. By default those that it names, or else the dataset's numbers."""
    classes: list[str] | None = None
    """The dataset's class for each of its outputs, in its order. A class may come twice."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    """Of two classes, it answers its second where that one's probability is above this."""

    def files(self, folder: Path) -> list[Path]:
        if self.path.is_file():
            open_model(self.path)
        return [self.path]

    def needs(self, table: sb.Table) -> tuple[dict[str, Any], dict[str, Any]]:
        """For `init`: the settings that the dataset needs for this model, and the model's own."""
        saved, frame = open_model(self.path), table.frame.drop(columns=table.label)
        kept = frame.drop(columns=list(table.drop), errors="ignore")
        guesses = [list(part.select_dtypes("number")) for part in (frame, kept)]
        names = self._names(saved, guesses)
        used = list(dict.fromkeys(find(name, list(frame)).column for name in names))
        dataset: dict[str, Any] = {
            "keep": [column for column in used if column in table.drop],
            "unfold": [column for column in used if frame[column].dtype == "category"],
        }
        if saved.classes == 2 and not self.classes and table.frame[table.label].nunique() > 2:
            dataset["target"] = "two-class"
        return dataset, {} if saved.names else {"columns": names}

    def fit(self, task: sb.Task) -> nn.Module:
        saved = open_model(self.path)
        names = self._names(saved, [[number.name for number in task.space.numbers]])
        rows = task.validation.to("cpu")
        raw = task.space.raw(task.space.decode(rows.x.numpy()))
        graph = sb.Graph(**raw)
        given = saved.add(Feed(graph, task.space), names)
        try:
            values = Running(graph.finish(values=given))(**raw)
        except Exception as error:  # ONNX Runtime has many errors of its own
            raise sb.InputError(f"{self.path.name} fails on these rows: {error}") from error
        scores = self._scores(graph, given, values[~values.isnan().any(1)])
        answers = Running(graph.finish(scores=scores))(**raw)
        order = self._order(saved, task, answers, rows.y)
        own = [[k for k, mine in enumerate(order) if mine == c] for c in range(len(task.classes))]
        # Its last column stands for a class that the model never answers.
        padded = graph.op("Pad", scores, [0, 0, 0, 1], -1e4)
        most = max(map(len, own))
        picks = [[*ks, *[len(order)] * (most - len(ks))] for ks in own]
        merged = graph.op("ReduceMax", graph.op("Gather", padded, picks, axis=1), [2], keepdims=0)
        # A maximum may swallow NaN, which must never pass for an answer.
        spoilt = graph.op("Mul", graph.op("ReduceSum", given, [1]), 0.0)
        return Running(graph.finish(scores=graph.op("Add", merged, spoilt)))

    def _names(self, saved: Saved, guesses: list[list[str]]) -> list[str]:
        stated = self.columns or saved.names
        for names in [stated] if stated else guesses:
            if saved.width in (None, len(names)):
                return names
        have = f"`columns` has {len(stated)}" if stated else f"there are {len(guesses[-1])} numbers"
        raise sb.InputError(
            f"{self.path.name} reads {saved.width} columns, but {have}. Give the model's "
            "`columns`, in its order."
        )

    def _scores(self, graph: sb.Graph, given: str, values: Tensor) -> str:
        """Log probabilities over their thresholds, of which the model's own answer is highest."""
        import numpy as np

        width = values.shape[1]
        whole = width == 1 or ((values.sum(1) - 1).abs() < 1e-3).all()
        if not (whole and ((values - 0.5).abs() < 0.501).all()):
            given = graph.op("Sigmoid" if width == 1 else "Softmax", given)
        if width == 1:
            given, width = graph.op("Concat", graph.op("Sub", 1.0, given), given, axis=1), 2
        if width > 2 and self.threshold:
            raise sb.InputError(f"`threshold` is for two classes, and the model has {width}.")
        scores = graph.op("Log", graph.op("Max", given, LEAST))
        answer = graph.op("ArgMax", given, axis=1, keepdims=0)
        if self.threshold:
            scores = graph.op(
                "Sub", scores, np.log([1 - self.threshold, self.threshold], dtype=np.float32)
            )
            above = graph.op("Greater", graph.op("Gather", given, 1, axis=1), self.threshold)
            answer = graph.cast(above, np.int64)
        # A forest's votes often tie, and a tie must fall the model's way in any order of classes.
        lead = graph.op("Gather", np.eye(width, dtype=np.float32) * np.float32(1e-5), answer)
        return graph.op("Add", scores, lead)

    def _order(self, saved: Saved, task: sb.Task, scores: Tensor, y: Tensor) -> list[int]:
        """The dataset's class for each of the model's. A guess has to fit the validation rows."""
        from scipy.optimize import linear_sum_assignment

        count, ours = scores.shape[1], task.classes
        names = self.classes or _guess(saved.labels, ours, count)
        if len(names) != count:
            raise sb.InputError(
                f"{self.path.name} has {count} classes, not the {len(names)} of "
                f"{'`classes`' if self.classes else 'the dataset'}. List its `classes` in its "
                'order, or give the dataset `target = "two-class"`.'
            )
        found = sb.match_names(set(names), ours)
        for name in set(names) - set(found):
            raise sb.InputError(f"classes: no row has {name!r}. {sb.nearest_choice(name, ours)}")
        order = [ours.index(found[name]) for name in names]
        if not self.classes:
            seen = torch.bincount(scores.argmax(1) * len(ours) + y, minlength=count * len(ours))
            recalls = seen.view(count, -1) / y.bincount(minlength=len(ours)).clamp(min=1)
            best = linear_sum_assignment(recalls, maximize=True)
            if recalls[best].sum() - recalls[range(count), order].sum() > SLACK * len(y.unique()):
                raise sb.InputError(
                    f"{self.path.name} does not name its classes, and its answers fit the order "
                    f"{[ours[k] for k in best[1]]} better than {names}. State its `classes`."
                )
        return order


def _guess(labels: list[str] | None, ours: list[str], count: int) -> list[str]:
    """The labels that the file names; or else benign first of two, and of more, sorted."""
    numbered = [str(k) for k in range(count)]
    if labels and (set(labels) != set(numbered) or set(labels) == set(ours)):
        return labels
    return numbered if set(ours) == set(numbered) else ours if count == 2 else sorted(ours)
