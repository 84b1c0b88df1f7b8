"""What a defense is given, and the training loop that all defenses share."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sage_bench.contracts import Model
from sage_bench.data.rows import Rows
from sage_bench.data.space import Space
from sage_bench.errors import MethodError
from sage_bench.models.detectors import BATCH
from sage_bench.models.stepping import Adam, Replayed, Step
from sage_bench.threats.constraints.declaration import Constraints
from sage_bench.threats.sender.declaration import Sender
from sage_bench.threats.threat import Norm, Threat

Net = TypeVar("Net", bound=nn.Module)
Loss = Callable[[Any, Tensor, Tensor], Tensor]


def plain_loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(x), y)


@dataclass
class Task:
    """Everything that a defense may know. It holds no test row."""

    train: Rows
    validation: Rows
    classes: list[str]
    """The class names; `y` indexes them."""
    benign: int | None
    space: Space
    model: Model
    undefended: nn.Module | None = None
    categories_move: bool = False
    """The track's attacker moves one-hot columns too, and so does `threat`."""
    merged: Sequence[str] = ()
    """The harmless classes of the files, where the benign class stands for several."""
    frame: pd.DataFrame | None = None
    """For a `raw` defense: the training and validation rows as they were read, by `source`."""
    constraints: Constraints | Sender | None = None

    def raw(self, rows: Rows) -> dict[str, np.ndarray]:
        """Some of the training or validation rows, as a `raw` defense's module takes them."""
        if self.frame is None:
            return self.space.raw(self.space.decode(rows.x.cpu().numpy()))
        return self.space.raw(self.frame.loc[rows.source.cpu().numpy()])

    @cached_property
    def epoch(self) -> Tensor:
        """How many epochs the running `fit` has done, for a loss that follows a schedule."""
        return torch.zeros((), device=self.device)

    @property
    def device(self) -> torch.device:
        return self.train.x.device

    @property
    def baseline(self) -> nn.Module:
        """The trained undefended net. It is this task's own copy, free to change."""
        if self.undefended is None:
            self.undefended = self.fit(self.new_model(), static=True)
        return self.undefended

    def threat(self, eps: float | str, norm: Norm = "linf") -> Threat:
        """The threat of this epsilon, or of this level of the dataset's constraints."""
        known: Any = {"train": self.train, "constraints": self.constraints, "norm": norm}
        threat = replace(Threat.of(self.space, 0, self.device), **known)
        if isinstance(eps, str):
            return threat.at_level(eps, self.train.x[:: 1 + len(self.train) // 10_000])
        return threat.at(eps).with_categories() if self.categories_move else threat.at(eps)

    def new_model(self, hidden: list[int] | None = None, inputs: int = 0) -> nn.Module:
        """An untrained net of the suite's model, or with these `hidden` widths or `inputs`."""
        hidden = self.model.hidden if hidden is None else hidden
        net = self.model.new_net(inputs or self.space.width, hidden, len(self.classes))
        return net.to(self.device)

    def fit(
        self,
        model: Net,
        loss: Loss = plain_loss,
        *,
        validate: Loss | None = None,
        replays: int = 1,
        warmup: int = 0,
        static: bool = False,
        **settings: Any,
    ) -> Net:
        """Minimise `loss(model, x, y)` with Adam; give the model at its best epoch, in eval mode.

        Epochs are judged by `validate`, or else `loss`, on the validation rows, but not the first
        `warmup` of them. Each batch is used `replays` times in a row. `settings` replace those of
        the suite's `[model]`.

        `static` promises that the loss does the same tensor operations at every call: it keeps
        state in tensors, draws from torch alone, and reads no value into Python. A GPU then replays
        the step as a CUDA graph, several times faster.
        """
        plan = type(self.model)(**self.model.model_dump() | settings)
        size = plan.batch_size or min(max(len(self.train) // 100, 32), 512)
        model.to(self.device)
        adam = Adam(model.parameters(), torch.tensor(plan.learning_rate, device=self.device))

        def learn(x: Tensor, y: Tensor) -> Tensor:
            if plan.anneal:
                adam.rate.copy_(plan.learning_rate * (1 - self.epoch / plan.epochs))
            for _ in range(replays):
                adam.descend(value := loss(model, x, y))
            return value.detach()

        replayable = static and plan.static and self.device.type == "cuda"
        step: Step = Replayed(learn) if replayable else learn
        validation = self.validation.draw(plan.balance)
        best, best_state, waited = math.inf, None, 0
        for epoch in range(plan.epochs):
            model.train()
            rows = self.train.draw(plan.balance)
            # A last row joins the batch before it, since batch norm needs two.
            for start, end in pairwise([*range(0, max(len(rows) - 1, 1), size), len(rows)]):
                self.epoch.fill_(epoch + start / len(rows))
                value = step(rows.x[start:end], rows.y[start:end])
            del rows  # or the next epoch's copy would be made beside it
            self.epoch.fill_(epoch + 1)
            model.eval()
            _finite(value.item(), epoch)
            if epoch < warmup or adam.count < plan.min_steps:
                continue
            judged = _finite(_mean_loss(model, validate or loss, validation), epoch)
            waited = 0 if judged < best - plan.min_gain else waited + 1
            if judged < best:
                best, best_state = judged, copy.deepcopy(model.state_dict())
            if waited >= plan.patience:
                break
        if best_state is not None:
            model.load_state_dict(best_state)
        return model


def _mean_loss(model: nn.Module, loss: Loss, rows: Rows) -> float:
    """Gradients stay on, since a loss may run an attack."""
    batches = zip(rows.x.split(BATCH), rows.y.split(BATCH), strict=True)
    return sum(loss(model, x, y).item() * len(y) for x, y in batches) / len(rows)


def _finite(loss: float, epoch: int) -> float:
    if not math.isfinite(loss):
        raise MethodError(f"The loss became NaN or infinite in epoch {epoch + 1}.")
    return loss
