"""A model as XGBoost's `save_model` writes it."""

from __future__ import annotations

import json
import warnings
from typing import Any

import numpy as np
import xgboost

import sage_bench as sb
from sage_builtin.defenses.own_model.inputs import Feed
from sage_builtin.defenses.own_model.saved import NEVER, Read, Sample, Saved, require_two_classes

OBJECTIVES = (
    "binary:logistic",
    "binary:logitraw",
    "reg:logistic",
    "multi:softprob",
    "multi:softmax",
)
SENTINELS = (0, -1, -999, -9999)
"""What people give XGBoost as `missing`. Its file does not say."""


class XgboostFile(Saved):
    def __init__(self, content: bytes, missing: float | None):
        with warnings.catch_warnings(action="ignore"):
            model = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        if model.attr("scikit_learn") and model.attr("best_iteration"):  # as XGBClassifier does
            model = model[: model.best_iteration + 1]
        model.set_param({"device": "cpu"})
        loaded = model.save_raw("json")
        learner = json.loads(loaded)["learner"]
        self.model, self.missing, self.objective = model, missing, learner["objective"]["name"]
        shape, booster = learner["learner_model_param"], learner["gradient_booster"]
        if self.objective not in OBJECTIVES or int(shape["num_target"]) > 1:
            raise sb.InputError(f"its objective {self.objective} gives no one class for each row.")
        self.trees = booster.get("gbtree", booster)["model"].get("trees")
        if not self.trees or any(int(t["tree_param"]["size_leaf_vector"]) > 1 for t in self.trees):
            raise sb.InputError("it is linear, or its leaves are vectors (multi_output_tree).")
        if b"weight_drop" in content and b"weight_drop" not in loaded:
            raise sb.InputError(
                f"XGBoost {xgboost.__version__} would ignore its DART weights. Install the "
                "version that saved it."
            )
        self.names = list(model.feature_names or []) or None
        self.width, self.classes = model.num_features(), max(2, int(shape["num_class"]))

    def read(self, feed: Feed, names: list[str], sample: Sample, threshold: float | None) -> Read:
        coded, missing = self._categories(names), np.nan if self.missing is None else self.missing
        inputs = [feed.number(name, coded.get(name)) for name in names]
        margins, sets = sb.read_xgboost(self.model)
        trees = sb.RawTrees(sb.TreeEnsemble(margins), inputs, sets, missing)
        rows = trees.given(sample.raw)
        if self.missing is None:
            self._require_no_sentinel(rows, sample.y)
        own = self._margins(rows, missing)
        differing = ~np.isclose(trees(**sample.raw).numpy(), own, rtol=1e-3, atol=1e-3).all(1)
        if differing.any():
            raise sb.InputError(
                f"its trees, as sage-bench reads them, differ from XGBoost's own scores on "
                f"{differing.sum():,} of {len(rows):,} rows. Convert it to ONNX."
            )
        sums = [[sb.Tree.leaf(0.0)]] * (len(margins) == 1) + margins
        if threshold:
            require_two_classes(len(sums))
            sums[0] = [*sums[0], sb.Tree.leaf(np.log(threshold / (1 - threshold)))]

        def detector(order: list[int], classes: int) -> sb.RawTrees:
            absent = [k for k in range(classes) if k not in order]
            ensemble = sb.TreeEnsemble(sums + [[sb.Tree.leaf(NEVER)]] * len(absent), order + absent)
            return sb.RawTrees(ensemble, inputs, sets, missing)

        return Read(detector([*range(len(sums))], len(sums))(**sample.raw), detector)

    def _margins(self, rows: np.ndarray, missing: float) -> np.ndarray:
        """XGBoost's own, `(n, outputs)`."""
        finite = np.nan_to_num(rows, nan=np.nan)
        given = xgboost.DMatrix(finite, missing=missing, nthread=1)
        return self.model.predict(
            given, output_margin=True, validate_features=False, strict_shape=True
        )

    def _require_no_sentinel(self, rows: np.ndarray, y: np.ndarray) -> None:
        """Refuse a model that seems to have been trained with some number as its `missing`.

        Its trees then send a gap left in a column that has none, and it fits better that way.
        """
        learnt = {
            feature
            for tree in self.trees
            for feature, left in zip(tree["split_indices"], tree["default_left"], strict=True)
            if left
        }
        whole = rows[:, sorted(learnt)]
        whole = whole[:, ~np.isnan(whole).any(0)]
        plain = _answers(self._margins(rows, np.nan))
        for sentinel in (value for value in SENTINELS if (rows == value).any()):
            other = _answers(self._margins(rows, sentinel))
            differing = int((other != plain).sum())
            gain = _separation(other, y) - _separation(plain, y)
            suspect = (whole == sentinel).any() and gain >= 0
            if differing and (suspect or gain > 2 * differing**0.5):
                raise sb.InputError(
                    f"it seems to have been trained with missing={sentinel}, which its file does "
                    f"not record, and which changes {differing:,} of {len(rows):,} answers. Set "
                    f'the model\'s `missing` to {sentinel}, or to "nan" if it was not.'
                )

    def _categories(self, names: list[str]) -> dict[str, list[Any]]:
        coded = [i for i, kind in enumerate(self.model.feature_types or []) if kind == "c"]
        if not coded:
            return {}
        known: Any = self.model.get_categories(export_to_arrow=True)
        if known.empty():  # it was given codes, so the dataset has to hold codes too
            return {}
        return {names[i]: known.to_arrow()[i][1].to_pylist() for i in coded}


def _answers(margins: np.ndarray) -> np.ndarray:
    return margins.argmax(1) if margins.shape[1] > 1 else (margins[:, 0] > 0).astype(int)


def _separation(answers: np.ndarray, y: np.ndarray) -> int:
    """How many rows are right if each answer stands for the class that it most often meets."""
    seen = np.zeros((answers.max() + 1, y.max() + 1), int)
    np.add.at(seen, (answers, y), 1)
    return int(seen.max(1).sum())
