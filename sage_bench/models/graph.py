"""Building ONNX graphs, the form in which detectors and routers are deployed. Needs no torch."""

from __future__ import annotations

import io
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from sage_bench.errors import InputError

ML = "ai.onnx.ml"
OPSETS = {"": 18, ML: 3}
ML_OPERATORS = {s.name for s in onnx.defs.get_all_schemas() if s.domain == ML}


class Graph:
    """A graph under construction. Its values are known by their names.

    A detector or router that is plain torch is traced. Any other defines
    `to_onnx(graph, x)`, which adds operators of opset 18 and gives the name of its result.
    """

    def __init__(self, **examples: np.ndarray):
        self.examples = examples
        """A few rows of each input, by its name."""
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._opsets = dict(OPSETS)
        self._names = (f"v{i}" for i in itertools.count())

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator. An input that is no name is a constant; Python's floats are float32."""
        return self.ops(1, operator, *inputs, **attributes)[0]

    def ops(self, outputs: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """As `op`, for an operator with several outputs."""
        given = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        made = list(itertools.islice(self._names, outputs))
        domain = ML if operator in ML_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, given, made, domain=domain, **attributes))
        return made

    def constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self._constants.append(numpy_helper.from_array(array, name := next(self._names)))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def each_row(self, x: str, work: Callable[[str], str]) -> str:
        """The results of `work`, which goes from one row to one tensor, stacked."""
        return self.op("Scan", x, body=self._inner(work, next(self._names)), num_scan_inputs=1)

    def branch(self, condition: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        """The result of one of two functions that add operators. Only that one's are run."""
        branches = {"then_branch": self._inner(then), "else_branch": self._inner(otherwise)}
        return self.op("If", condition, **branches)

    def call(self, part: Any, *inputs: str) -> str:
        """Add a detector or router. If it has to be traced, `inputs` are the graph's own."""
        if hasattr(part, "to_onnx"):
            return part.to_onnx(self, *inputs)
        examples = [self.examples[name] for name in inputs]
        model, counted = _traced(part, examples)
        if not counted:
            return self.include(model, {f"input{i}": name for i, name in enumerate(inputs)})[0]
        # A trace takes `len(x)` for a constant, so code that calls it answers one row at a time.
        model, _ = _traced(part, [rows[:1] for rows in examples])

        def answer(row: str) -> str:
            (given,) = self.include(model, {"input0": self.op("Unsqueeze", row, [0])})
            return self.op("Squeeze", given, [0])

        return self.each_row(inputs[0], answer)

    def include(self, model: onnx.ModelProto, inputs: Mapping[str, str]) -> list[str]:
        """Add a whole model, with each of its inputs fed from a value here. Gives its outputs."""
        if 0 < {o.domain: o.version for o in model.opset_import}.get("", 0) < OPSETS[""]:
            model = onnx.version_converter.convert_version(model, OPSETS[""])
        for opset in model.opset_import:
            if opset.domain in self._opsets:
                self._opsets[opset.domain] = max(self._opsets[opset.domain], opset.version)
        prefix = f"{next(self._names)}/"
        inner = onnx.compose.add_prefix_graph(model.graph, prefix)
        self._nodes += [helper.make_node("Identity", [v], [prefix + k]) for k, v in inputs.items()]
        self._nodes += inner.node
        self._constants += inner.initializer
        return [output.name for output in inner.output]

    def finish(self, **outputs: str) -> bytes:
        """The model that gives these float32 matrices, from the inputs that it uses."""
        nodes = self._nodes + [helper.make_node("Identity", [v], [k]) for k, v in outputs.items()]
        used = {name for node in nodes for name in node.input}
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(rows.dtype), [None, *rows.shape[1:]]
            )
            for name, rows in self.examples.items()
            if name in used
        ]
        ends = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in outputs]
        graph = helper.make_graph(nodes, "graph", inputs, ends, self._constants)
        opsets = [helper.make_opsetid(*pair) for pair in self._opsets.items()]
        return helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString()

    def _inner(self, work: Callable[..., str], *inputs: str) -> onnx.GraphProto:
        outer, self._nodes = self._nodes, []
        taken, given = (
            [*map(helper.make_empty_tensor_value_info, n)] for n in (inputs, [work(*inputs)])
        )
        inner, self._nodes = helper.make_graph(self._nodes, "inner", taken, given), outer
        return inner


def read_graph(content: bytes) -> onnx.ModelProto:
    """Parse a model that is whole in itself: it names no other file and no library's operator."""
    model = onnx.load_model_from_string(content)
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise InputError("its weights are in another file. Save it with them inside.")
        if isinstance(part, onnx.NodeProto) and part.domain not in (*OPSETS, "ai.onnx"):
            raise InputError(f"its operator {part.domain}.{part.op_type} is not standard ONNX.")
    return model


def open_graph(content: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    read_graph(content)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(
        content, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


def _parts(message: Message) -> Iterator[Message]:
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(part)


def _traced(part: Callable[..., Any], examples: list[np.ndarray]) -> tuple[onnx.ModelProto, bool]:
    """The model, and whether its code took the length of a tensor."""
    import torch

    class Traced(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.part = part

        def forward(self, *rows: torch.Tensor) -> torch.Tensor:
            return self.part(*rows).float()

    names, content = [f"input{i}" for i in range(len(examples))], io.BytesIO()
    with warnings.catch_warnings(record=True, action="always") as warned, torch.no_grad():
        torch.onnx.export(
            Traced().cpu().eval(),
            tuple(map(torch.tensor, examples)),
            content,  # type: ignore[arg-type]
            input_names=names,
            dynamic_axes={name: [0] for name in names},
            opset_version=OPSETS[""],
            dynamo=False,  # the newer exporter takes over a second a net, for a larger graph
        )
    counted = any("Using len" in str(warning.message) for warning in warned)
    return onnx.load_model_from_string(content.getvalue()), counted
