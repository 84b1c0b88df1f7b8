"""One step of training, without the overhead that dwarfs the arithmetic of a small net."""

from collections import Counter
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], Tensor]


class Adam:
    """`torch.optim.Adam` with its defaults, as one call of its fused kernel and nothing else."""

    def __init__(self, parameters: Iterable[Tensor], rate: Tensor):
        self.rate = rate
        self.count = torch.zeros_like(rate)
        self.state = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
        for parameter, _, _ in self.state:
            parameter.grad = None

    def descend(self, loss: Tensor) -> None:
        loss.backward()
        used = [(p.data, p.grad, *moments) for p, *moments in self.state if p.grad is not None]
        weights, gradients, means, squares = zip(*used, strict=True)
        torch._fused_adam_(
            weights,
            gradients,
            means,
            squares,
            [],
            [self.count.add_(1)] * len(used),
            lr=self.rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        for parameter, _, _ in self.state:
            parameter.grad = None


class Replayed:
    """A step that is recorded as a CUDA graph, once for each batch size, and then replayed."""

    REHEARSALS = 2
    """The ordinary calls before a recording, in which libraries set themselves up."""

    def __init__(self, step: Step):
        self.step = step
        self.stream = torch.cuda.Stream()
        self.calls: Counter[int] = Counter()
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor, Tensor]] = {}

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        if len(x) not in self.graphs:
            self.calls[len(x)] += 1
            if self.calls[len(x)] <= self.REHEARSALS:
                return self._aside(x, y)
            graph, inputs = torch.cuda.CUDAGraph(), (x.clone(), y.clone())
            with torch.cuda.graph(graph, stream=self.stream):
                self.graphs[len(x)] = graph, *inputs, self.step(*inputs)
        graph, fixed_x, fixed_y, loss = self.graphs[len(x)]
        fixed_x.copy_(x)
        fixed_y.copy_(y)
        graph.replay()
        return loss

    def _aside(self, x: Tensor, y: Tensor) -> Tensor:
        """An ordinary call, on the stream that will record."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            loss = self.step(x, y)
        torch.cuda.current_stream().wait_stream(self.stream)
        return loss
