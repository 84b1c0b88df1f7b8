"""Reading a detector as a chain of linear layers and rising per-feature maps.

Nothing is taken on a plugin's word. A layer counts only if it has exactly a known type and nothing
alters how it is called. Any other module is traced, and the trace must give the module's own
scores on real rows, bit for bit.
"""

import copy
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from sage_bench.models.layers import Quantise, Ramps

RISING: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys(
        [nn.ReLU, nn.ReLU6, nn.Hardtanh, nn.Sigmoid, nn.Hardsigmoid, nn.LogSigmoid, nn.Tanh],
        lambda layer: True,
    ),
    **dict.fromkeys([nn.Softsign, nn.SELU], lambda layer: True),
    **dict.fromkeys([nn.ELU, nn.CELU], lambda layer: layer.alpha > 0),
    nn.LeakyReLU: lambda layer: layer.negative_slope >= 0,
    nn.PReLU: lambda layer: (layer.weight >= 0).all(),
    nn.Softplus: lambda layer: layer.beta >= 1 and layer.threshold >= 20,
    Quantise: lambda layer: all(part.ndim <= 1 for part in layer.buffers()),
    Ramps: lambda layer: all(part.ndim == 1 for part in layer.buffers()) and layer.width.min() > 0,
}
"""The layers whose outputs never fall as an input rises, each with the condition for that."""

RANKING = (nn.Softmax, nn.LogSoftmax)
"""At the end of a detector, these change no answer."""

FUNCTIONS: dict[Any, Callable[..., nn.Module]] = {
    **dict.fromkeys([torch.relu, functional.relu, "relu"], nn.ReLU),
    **dict.fromkeys([torch.tanh, "tanh"], nn.Tanh),
    **dict.fromkeys([torch.sigmoid, "sigmoid"], nn.Sigmoid),
    **dict.fromkeys(["detach", "float", "clone", "contiguous"], lambda: nn.Identity()),
    **dict.fromkeys([torch.softmax, "softmax"], lambda dim: nn.Softmax(dim)),
    **dict.fromkeys([torch.log_softmax, "log_softmax"], lambda dim: nn.LogSoftmax(dim)),
    **dict.fromkeys(
        [torch.clamp, torch.clip, "clamp", "clip"],
        lambda min=-torch.inf, max=torch.inf: nn.Hardtanh(float(min), float(max)),
    ),
    **dict.fromkeys([torch.round, "round"], lambda: Quantise(1.0)),
    functional.softmax: lambda dim, **_: nn.Softmax(dim),
    functional.log_softmax: lambda dim, **_: nn.LogSoftmax(dim),
    functional.leaky_relu: nn.LeakyReLU,
    functional.elu: nn.ELU,
    functional.dropout: lambda p, training, inplace: nn.Dropout(p).train(training),
}
"""The layer that does what a function or tensor method does, from its other arguments."""


class Unreadable(Exception):
    """The detector holds something that the bounds do not cover."""


@torch.no_grad()
def read(detector: nn.Module, x: Tensor) -> tuple[list[nn.Module], type | None] | None:
    """Copies of the layers that give the detector's answers, the last of them linear, or None.

    With them comes the type of a closing softmax, which they leave out. `x` are rows on which any
    traced code is checked.
    """
    if hooked():
        return None
    try:
        layers = _read(detector, x)
    except Unreadable:
        return None
    closing = type(layers.pop()) if layers and isinstance(layers[-1], RANKING) else None
    if any(isinstance(layer, RANKING) for layer in layers):
        return None
    if not layers or type(layers[-1]) is not nn.Linear:
        layers.append(_scaling(detector(x.clone()), 1, 0))
    return layers, closing


def _read(module: Any, x: Tensor) -> list[nn.Module]:
    kind = type(module)
    if altered(module):
        raise Unreadable
    if kind is nn.Sequential:
        layers = []
        for part in module:
            layers += _read(part, x)
            x = part(x.clone())
        return layers
    if kind in (nn.Identity, nn.Flatten) and module(x).shape == x.shape:
        return []
    if kind in (nn.Dropout, nn.AlphaDropout) and not module.training:
        return []
    if kind is nn.Linear:
        return [_linear(module.weight, 0 if module.bias is None else module.bias)]
    if kind is nn.BatchNorm1d and not module.training and module.running_mean is not None:
        gain, bias = (module.weight, module.bias) if module.affine else (1, 0)
        spread = (module.running_var.double() + module.eps).sqrt()
        return [_scaling(x, 1, -module.running_mean), _scaling(x, gain / spread, bias)]
    if (kind in RISING and RISING[kind](module)) or (kind in RANKING and module.dim in (1, -1)):
        return [copy.deepcopy(module).to(x.device)]
    if isinstance(module, (nn.Linear, *RISING)) or kind.__module__.startswith("torch."):
        raise Unreadable
    try:
        return _trace(module, x)
    except Exception as error:  # a user's `forward` may raise anything when it is traced
        raise Unreadable from error


def hooked() -> bool:
    """Whether a hook could change what every module computes."""
    hooks = nn.modules.module
    return bool(hooks._global_forward_hooks or hooks._global_forward_pre_hooks)


def altered(module: Any) -> bool:
    """Whether a hook, a replaced method or an unusual tensor could change what it computes."""
    if not isinstance(module, nn.Module):
        return True
    tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    tensors += [value for value in vars(module).values() if isinstance(value, Tensor)]
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or type(module).__call__ is not nn.Module.__call__
        or any(callable(v) and hasattr(type(module), k) for k, v in vars(module).items())
        or any(type(tensor) not in (Tensor, nn.Parameter) for tensor in tensors)
        or any(t.is_floating_point() and t.dtype != torch.float32 for t in tensors)
    )


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def _trace(module: nn.Module, x: Tensor) -> list[nn.Module]:
    """The layers of a `forward` in which each call takes the last call's result and constants."""
    twin = copy.copy(module)  # tracing leaves attributes behind
    graph = _Tracer().trace(twin)
    runner = fx.Interpreter(twin, graph=graph, garbage_collect_values=False)
    if not torch.equal(runner.run(x.clone()), module(x.clone())):
        raise Unreadable
    last, *nodes, output = graph.nodes
    layers = []
    for node in nodes:
        if node.op == "get_attr":
            continue
        args, options = runner.fetch_args_kwargs_from_env(node)
        if [n for n in node.all_input_nodes if n.op != "get_attr"] != [last]:
            raise Unreadable
        place = node.args.index(last)
        others = args[:place] + args[place + 1 :]
        if last in node.args[place + 1 :] or last in node.kwargs.values():
            raise Unreadable
        if node.target in (operator.add, operator.mul) or (
            node.target in (operator.sub, operator.truediv) and place == 0
        ):
            part = _arithmetic(node.target, x, *others)
            layers.append(part)
            x = node.target(*args[:place], x, *args[place + 1 :])
        elif place == 0:
            if node.op == "call_module" and not others and not options:
                part = twin.get_submodule(node.target)
            else:
                part = FUNCTIONS[node.target](*others, **options).to(x.device)
            layers += _read(part, x)
            x = part(x.clone())
        else:
            raise Unreadable
        last = node
    if output.args[0] is not last:
        raise Unreadable
    return layers


def _arithmetic(operation: Any, x: Tensor, constant: Tensor | float) -> nn.Module:
    value = torch.as_tensor(constant, dtype=torch.float64, device=x.device)
    if operation in (operator.add, operator.sub):
        return _scaling(x, 1, operation(0, value))
    return _scaling(x, operation(1, value), 0)


def _scaling(x: Tensor, gain: Tensor | float, shift: Tensor | float) -> nn.Linear:
    """`x * gain + shift` as a linear layer."""
    ones = x.new_ones(1, x.shape[1], dtype=torch.float64)
    return _linear((ones * gain).view(x.shape[1]).diag(), (ones * shift).view(x.shape[1]))


def _linear(weight: Tensor, bias: Tensor | float) -> nn.Linear:
    """A float64 layer with these values. Making it draws no random number."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight = nn.Parameter(weight.to(torch.float64, copy=True), requires_grad=False)
    layer.bias = nn.Parameter(layer.weight.new_zeros(len(weight)) + bias, requires_grad=False)
    return layer
