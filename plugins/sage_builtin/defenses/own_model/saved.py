"""The two kinds of file that a model comes in. Neither can hold code."""

from __future__ import annotations

import json
import warnings
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sage_bench as sb
from sage_builtin.defenses.own_model.inputs import Feed

if TYPE_CHECKING:
    import numpy as np

LOGISTIC = ("binary:logistic", "binary:logitraw", "reg:logistic")
SOFTMAX = ("multi:softprob", "multi:softmax")


class Saved(ABC):
    names: list[str] | None
    """Its inputs, where the file names them."""
    width: int | None
    """How many inputs it has."""
    classes: int | None
    labels: list[str] | None = None
    """Its classes, where the file names them."""

    @abstractmethod
    def add(self, feed: Feed, names: list[str]) -> str:
        """Add the model to the feed's graph, and give its class scores or probabilities."""


def open_model(path: Path) -> Saved:
    try:
        content = path.read_bytes()
        if content.startswith((b"\x80", b"PK", b"\x78", b"\x1f\x8b")):
            raise sb.InputError("it is a pickle or an archive, and opening one could run code.")
        return Trees(content) if content.lstrip().startswith(b"{") else Onnx(content)
    except Exception as error:  # each library has many errors of its own
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise sb.InputError(
            f"{path} cannot be used as a model: {reason}. Give the JSON that XGBoost's "
            "`save_model` writes, or an ONNX file."
        ) from error


class Trees(Saved):
    def __init__(self, content: bytes):
        import xgboost

        with warnings.catch_warnings(action="ignore"):
            model = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        if model.attr("scikit_learn") and model.attr("best_iteration"):  # as XGBClassifier does
            model = model[: model.best_iteration + 1]
        model.set_param({"device": "cpu"})
        learner = json.loads(model.save_config())["learner"]
        self.model, self.objective = model, learner["objective"]["name"]
        shape = learner["learner_model_param"]
        if self.objective not in LOGISTIC + SOFTMAX or int(shape["num_target"]) > 1:
            raise sb.InputError(f"its objective {self.objective} gives no one class for each row.")
        vectors = learner["learner_train_param"]["multi_strategy"] == "multi_output_tree"
        if learner["gradient_booster"]["name"] == "gblinear" or vectors:
            raise sb.InputError("it is linear, or its leaves are vectors.")
        self.names = list(model.feature_names or []) or None
        self.width, self.classes = model.num_features(), max(2, int(shape["num_class"]))

    def add(self, feed: Feed, names: list[str]) -> str:
        from sage_builtin.trees import boosted_margins

        graph = feed.graph
        x = graph.cast(feed.matrix(names, self._categories(names)), "float32")
        margins = boosted_margins(graph, x, self.model, gaps=True)
        if self.objective in SOFTMAX:
            return graph.op("Softmax", margins)
        # ONNX Runtime's own Sigmoid is only an approximation.
        return graph.op(
            "Reciprocal", graph.op("Add", graph.op("Exp", graph.op("Neg", margins)), 1.0)
        )

    def _categories(self, names: list[str]) -> dict[str, list[Any]]:
        coded = [i for i, kind in enumerate(self.model.feature_types or []) if kind == "c"]
        if not coded:
            return {}
        known: Any = self.model.get_categories(export_to_arrow=True)
        if known.empty():  # it was given codes, so the dataset has to hold codes too
            return {}
        return {names[i]: known.to_arrow()[i][1].to_pylist() for i in coded}


class Onnx(Saved):
    def __init__(self, content: bytes):
        self.model = sb.read_graph(content)
        graph = self.model.graph
        constants = {tensor.name for tensor in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in constants]
        sizes = [[d.dim_value for d in value.type.tensor_type.shape.dim] for value in self.inputs]
        if not sizes or any(len(size) > 2 for size in sizes):
            raise sb.InputError("it has no input that is a column or a table of numbers.")
        self.by_name = len(sizes) > 1
        self.names = [value.name for value in self.inputs] if self.by_name else None
        self.width = len(sizes) if self.by_name else (sizes[0][1:] or [0])[0] or None
        labels = [
            [v.decode() for v in a.strings] or list(a.ints)
            for node in graph.node
            for a in node.attribute
            if a.name.startswith("classlabels_")
        ]
        self.labels = [str(label) for label in labels[-1]] if labels else None
        self.classes = len(self.labels) if self.labels else None
        self._keep_scores()

    def add(self, feed: Feed, names: list[str]) -> str:
        from onnx.helper import tensor_dtype_to_np_dtype

        graph, fed = feed.graph, {}
        for value, own in zip(
            self.inputs, [[n] for n in names] if self.by_name else [names], strict=True
        ):
            kind = value.type.tensor_type
            dtype: np.dtype[Any] = tensor_dtype_to_np_dtype(kind.elem_type)
            cells = feed.text(own[0]) if dtype.kind == "O" else graph.cast(feed.matrix(own), dtype)
            fed[value.name] = (
                graph.op("Reshape", cells, [-1]) if len(kind.shape.dim) == 1 else cells
            )
        return graph.op("Flatten", graph.cast(graph.include(self.model, fed)[0], "float32"))

    def _keep_scores(self) -> None:
        """Leave one output: the scores, as a matrix where they were a dictionary for each row."""
        from onnx import TensorProto, helper

        graph = self.model.graph
        maps = [node for node in graph.node if node.op_type == "ZipMap"]
        real = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
        found = [node.input[0] for node in maps]
        found += [value.name for value in graph.output if value.type.tensor_type.elem_type in real]
        if not found:
            raise sb.InputError("none of its outputs holds scores or probabilities.")
        del graph.output[:]
        graph.output.append(helper.make_empty_tensor_value_info(found[0]))
