"""A detector's forward and backward pass, by hand for plain nets and by autograd for the rest.

Tensors here hold one column a row: `(features, n)`. A pass is cut in two after its first affine
map, so that sums and multiples of points can be formed there, and that map is paid for once.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sage_bench.objectives import trace

Back = Callable[[Tensor], Tensor]
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_through_relu = torch.ops.aten.threshold_backward.grad_input


class Pass:
    """Any detector. Its first affine map is taken to be the identity."""

    def __init__(self, detector: Callable[[Tensor], Tensor]):
        self.detector = detector

    def origin(self, like: Tensor) -> Tensor:
        """The image of the zero row."""
        return like.new_zeros(1, 1)

    def base(self, frozen: Tensor) -> Tensor:
        """What the last columns, which stay as they are, add to the image of their rows."""
        return frozen

    def lift(self, point: Tensor, base: Tensor | None = None) -> Tensor:
        """The image of a point, or without `base` that of a change to it."""
        return point

    def lower(self, gradient: Tensor, columns: int) -> Tensor:
        """From a gradient at the image to that of the first `columns` of the row."""
        return gradient

    def scores(self, image: Tensor) -> Tensor:
        return self._ask(image).contiguous()

    def run(self, image: Tensor) -> tuple[Tensor, Back]:
        """The scores, and a map from weights on them to the gradient at `image`."""
        z, back = trace(self._ask, image)
        return z.contiguous(), back

    def _ask(self, image: Tensor) -> Tensor:
        scores = self.detector(image.T.clone(memory_format=torch.contiguous_format))
        return scores.T if scores.is_floating_point() else scores.T.to(image.dtype)


class DensePass(Pass):
    """Linear layers with ReLUs between them: nothing but the matrix products and the masks."""

    def __init__(self, layers: list[nn.Linear]):
        (self.weight, self.bias), *self.layers = (
            (layer.weight.detach(), layer.bias.detach()[:, None]) for layer in layers
        )
        self.transposed = [weight.T for weight, _ in reversed(self.layers)]
        self.width = self.weight.shape[1] + sum(layer.out_features for layer in layers)
        self._entry = self.weight, self.weight.T

    @classmethod
    def of(cls, detector: object, x: Tensor) -> DensePass | None:
        """The pass of a detector that can be doing nothing but what its layers' types say."""
        if type(detector) is not nn.Sequential or torch.is_autocast_enabled(x.device.type):
            return None
        parts: list = list(detector)
        kinds = [nn.Linear, nn.ReLU] * (len(parts) // 2) + [nn.Linear]
        plain = (
            [type(part) for part in parts] == kinds
            and all(type(p.weight) is type(p.bias) is nn.Parameter for p in parts[::2])
            and not any("forward" in vars(part) for part in (detector, *parts))
            and not any(getattr(part, name) for part in (detector, *parts) for name in HOOKS)
            and not any(getattr(nn.modules.module, f"_global{name}") for name in HOOKS)
        )
        return cls(parts[::2]) if plain else None

    def origin(self, like: Tensor) -> Tensor:
        return self.bias

    def base(self, frozen: Tensor) -> Tensor:
        if not len(frozen):
            return self.bias
        return torch.addmm(self.bias, self.weight[:, -len(frozen) :], frozen)

    def lift(self, point: Tensor, base: Tensor | None = None) -> Tensor:
        weight = self._first(len(point))[0]
        return torch.mm(weight, point) if base is None else torch.addmm(base, weight, point)

    def lower(self, gradient: Tensor, columns: int) -> Tensor:
        return torch.mm(self._first(columns)[1], gradient)

    def scores(self, image: Tensor) -> Tensor:
        return self.run(image)[0]

    def run(self, image: Tensor) -> tuple[Tensor, Back]:
        z, active = image, []
        for weight, bias in self.layers:
            active.append(z.clamp_min(0) if z is image else z.clamp_min_(0))
            z = torch.addmm(bias, weight, active[-1])

        def back(gradient: Tensor) -> Tensor:
            for weight, output in zip(self.transposed, reversed(active), strict=True):
                gradient = torch.mm(weight, gradient)
                _through_relu(gradient, output, 0, grad_input=gradient)
            return gradient

        return z, back

    def _first(self, columns: int) -> tuple[Tensor, Tensor]:
        """The first layer's weights on the first `columns`, and their transpose."""
        entry = self._entry
        if len(entry[1]) != columns:
            entry = self._entry = self.weight[:, :columns], self.weight.T[:columns]
        return entry
