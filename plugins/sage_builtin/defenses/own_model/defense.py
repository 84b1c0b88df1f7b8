from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.defenses.own_model.inputs import Feed, find
from sage_builtin.defenses.own_model.saved import Sample, Saved

SLACK = 0.15
"""A guessed order of classes is refused if another gains this much balanced accuracy."""
SAMPLE_ROWS = 20_000
OTHER_FILES = {
    (
        b"\x80",
        b"PK",
        b"\x78",
        b"\x1f\x8b",
    ): "a pickle or an archive, and opening one could run code",
    (b"tree\n", b"tree\r\n"): "a LightGBM text model. Convert it to ONNX, with onnxmltools",
    (b"\x89HDF",): "a Keras file. Convert it to ONNX",
    (b"CBM1",): "a CatBoost model. Save it as ONNX",
}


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
    missing: float | Literal["nan"] | None = None
    """The number that XGBoost was told is a missing cell. Its file does not record that."""

    def files(self, folder: Path) -> list[Path]:
        if self.path.is_file():
            self._open()
        return [self.path]

    def needs(self, table: sb.Table) -> tuple[dict[str, Any], dict[str, Any]]:
        """For `init`: the settings that the dataset needs for this model, and the model's own."""
        saved, frame = self._open(), table.frame.drop(columns=table.label)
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
        saved = self._open()
        names = self._names(saved, [[number.name for number in task.space.numbers]])
        rows = (task.validation + task.train.draw()[:SAMPLE_ROWS])[:SAMPLE_ROWS].to("cpu")
        sample = Sample(task.raw(rows), rows.y.numpy())
        try:
            model = saved.read(Feed(task.space), names, sample, self.threshold)
        except sb.InputError as error:
            raise sb.InputError(f"{self.path.name}: {error}") from error
        return model.detector(self._order(saved, task, model.scores, rows.y), len(task.classes))

    def _open(self) -> Saved:
        try:
            content = self.path.read_bytes()
            for beginnings, what in OTHER_FILES.items():
                if content.startswith(beginnings):
                    raise sb.InputError(f"it is {what}.")
            if content.lstrip().startswith(b"{"):
                from sage_builtin.defenses.own_model.xgboost_file import XgboostFile

                return XgboostFile(content, None if self.missing is None else float(self.missing))
            from sage_builtin.defenses.own_model.onnx_file import OnnxFile

            if self.missing is not None:
                raise sb.InputError("`missing` is for XGBoost's files only")
            return OnnxFile(content)
        except Exception as error:  # each library has many errors of its own
            reason = str(error).partition("\n")[0][:200].rstrip(".")
            raise sb.InputError(
                f"{self.path} cannot be used as a model: {reason}. Give the JSON that XGBoost's "
                "`save_model` writes, or an ONNX file."
            ) from error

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

    def _order(self, saved: Saved, task: sb.Task, scores: Tensor, y: Tensor) -> list[int]:
        """The dataset's class for each of the model's. A guess has to fit the validation rows."""
        from scipy.optimize import linear_sum_assignment

        count, ours = scores.shape[1], task.classes
        apart = [*task.merged, *ours[1:]] if task.merged else ours
        names = self.classes or _guess(saved.labels, apart if len(apart) == count else ours, count)
        if len(names) != count:
            raise sb.InputError(
                f"{self.path.name} has {count} classes, not the {len(names)} of "
                f"{'`classes`' if self.classes else 'the dataset'}. List its `classes` in its "
                'order, or give the dataset `target = "two-class"`.'
            )
        found = dict.fromkeys(sb.match_names(set(names), task.merged), ours[0])
        found |= sb.match_names(set(names), ours)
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
