"""A detector's forward and backward pass, by hand for plain nets and by autograd for the rest.

Tensors here are transposed: `(features, n)`. A pass is cut in two after its first affine
map, so that sums and multiples of points can be formed there, and that map is paid for once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sage_bench.models.gradients.objectives import trace

Back = Callable[[Tensor], Tensor]
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_through_relu = torch.ops.aten.threshold_backward.grad_input


class Pass:
    """Any detector. Its first affine map is taken to be the identity."""

    def __init__(self, detector: Callable[[Tensor], Tensor]):
        self.detector = detector

    def origin(self, like: Tensor) -> Tensor:
        """The first layer's output for the zero row."""
        return like.new_zeros(1, 1)

    def base(self, frozen: Tensor) -> Tensor:
        """What the last columns, which stay as they are, add to the first layer's output."""
        return frozen

    def first_layer(self, point: Tensor, base: Tensor | None = None) -> Tensor:
        """The first layer's output for a point, or without `base` for a change to it."""
        return point

    def input_gradient(self, gradient: Tensor) -> Tensor:
        """From a gradient at the first layer's output to that at its input."""
        return gradient

    def scores(self, hidden: Tensor) -> Tensor:
        return self._ask(hidden).contiguous()

    def run(self, hidden: Tensor) -> tuple[Tensor, Back]:
        """The scores, and a map from weights on them to the gradient at `hidden`.

        The map is good until the pass is next used.
        """
        z, back = trace(self._ask, hidden)
        return z.contiguous(), back

    def _ask(self, hidden: Tensor) -> Tensor:
        scores = self.detector(hidden.T.clone(memory_format=torch.contiguous_format))
        return scores.T if scores.is_floating_point() else scores.T.to(hidden.dtype)


class Layer(NamedTuple):
    weight: Tensor
    bias: Tensor


def plain_layers(detector: object, x: Tensor) -> list[Layer] | None:
    """The layers of a detector that can be nothing but linear maps with ReLUs between them."""
    if type(detector) is not nn.Sequential or torch.is_autocast_enabled(x.device.type):
        return None
    parts = list(detector)
    if [type(part) for part in parts] != [nn.Linear, nn.ReLU] * (len(parts) // 2) + [nn.Linear]:
        return None
    states = [vars(part) for part in (detector, *parts)]
    if any("forward" in state or any(map(state.get, HOOKS)) for state in states):
        return None
    if any(getattr(nn.modules.module, f"_global{name}") for name in HOOKS):
        return None
    layers = [Layer(part.weight, part.bias) for part in parts[::2]]  # type: ignore[arg-type]
    return layers if all(type(t) is nn.Parameter for layer in layers for t in layer) else None


class DensePass(Pass):
    """A plain net, for points of its first `columns`: matrix products and masks, nothing else.

    Activations stay in buffers that end in a row of ones, which makes a bias one more weight.
    `by_row` says that points are views of rows, so their gradients should be too.
    """

    def __init__(self, layers: list[Layer], columns: int, by_row: bool = False):
        weight, bias = layers[0]
        self.free, self.rest, self.bias = weight[:, :columns], weight[:, columns:], bias[:, None]
        self.free_t, self.by_row = self.free.T, by_row
        self.weights = [torch.column_stack(layer) for layer in layers[1:]]
        self.transposed = [layer.weight.T for layer in layers[1:]]
        self.shape: torch.Size | None = None

    def origin(self, like: Tensor) -> Tensor:
        return self.bias

    def base(self, frozen: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.rest, frozen) if frozen.shape[0] else self.bias

    def first_layer(self, point: Tensor, base: Tensor | None = None) -> Tensor:
        return torch.mm(self.free, point) if base is None else torch.addmm(base, self.free, point)

    def input_gradient(self, gradient: Tensor) -> Tensor:
        return torch.mm(gradient.T, self.free).T if self.by_row else torch.mm(self.free_t, gradient)

    def scores(self, hidden: Tensor) -> Tensor:
        if not self.weights:
            return hidden
        if hidden.shape != self.shape:
            self._make_buffers(hidden)
        torch.clamp_min(hidden, 0, out=self.entry)
        for weight, given, output in self.hidden:
            torch.mm(weight, given, out=output).relu_()
        return torch.mm(self.weights[-1], self.exit)

    def run(self, hidden: Tensor) -> tuple[Tensor, Back]:
        return self.scores(hidden), self._back if self.weights else torch.clone

    def _back(self, gradient: Tensor) -> Tensor:
        for weight, output in self.backward_layers:
            gradient = torch.mm(weight, gradient)
            _through_relu(gradient, output, 0, grad_input=gradient)
        return gradient

    def _make_buffers(self, hidden: Tensor) -> None:
        self.shape = hidden.shape
        padded = [hidden.new_empty(weight.shape[1], self.shape[1]) for weight in self.weights]
        for buffer in padded:
            buffer[-1].fill_(1)
        outputs = [buffer[:-1] for buffer in padded]
        self.entry, self.exit = outputs[0], padded[-1]
        self.hidden = list(zip(self.weights, padded, outputs[1:], strict=False))
        self.backward_layers = list(zip(self.transposed, outputs, strict=True))[::-1]
