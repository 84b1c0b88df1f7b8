"""What a defense is given, and the training loop that all defenses share."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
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
from sage_bench.threats.known import Known
from sage_bench.threats.raw import RawRegion
from sage_bench.threats.sender.declaration import Sender
from sage_bench.threats.threat import Norm, Threat
from sage_bench.threats.valid import RawRows, level_index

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
    read: Callable[[], RawRows] | None = None
    """Gives the raw cells behind the levels' regions. Without it, rows are decoded."""
    batch: Rows | None = field(default=None, init=False)
    """The rows whose loss `fit` is asking for, unless the step is `static`."""
    _levels: dict[str, Threat] = field(default_factory=dict, init=False, repr=False)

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
        """The threat of this epsilon, or of this level of the dataset's constraints.

        At a level, only malicious training and validation rows move, exactly as their raw rows
        allow. Any other row is decoded, and moves.
        """
        if isinstance(eps, str):
            if eps not in self._levels:
                level = level_index(eps, self.levels)
                threat = self._threat.within(self._known.at(level).region, level)
                self._levels[eps] = replace(threat, known=self._known)
            return self._levels[eps]
        threat = replace(self._threat, eps=eps, norm=norm)
        return threat.with_categories() if self.categories_move else threat

    @property
    def levels(self) -> list[str]:
        """The names that `threat` takes, from the least. There are none without a sender."""
        if self._raw:
            return list(self._raw.levels)
        moves = self._threat.valid(self.train.x[:1])
        return list(self.constraints.levels) if moves and self.constraints else []

    @property
    def _threat(self) -> Threat:
        threat = Threat.of(self.space, 0, self.device)
        return replace(threat, train=self.train, constraints=self.constraints)

    @cached_property
    def _raw(self) -> RawRows | None:
        return self.read() if self.read else None

    @cached_property
    def _known(self) -> Known:
        def make(rows: Rows, level: int) -> RawRegion:
            if self._raw:
                return self._raw.region(self.space, rows, level)
            return replace(self._threat, level=level).feasible(rows.x)

        def likely() -> list[Rows]:
            return [rows for rows in (self.batch, self.train, self.validation) if rows]

        return Known(self.train + self.validation, self.benign, make, likely)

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
        the step as a CUDA graph, several times faster. It does not once `threat` has given a level,
        whose regions are computed on the CPU.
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

        replayable = static and plan.static and not self._levels and self.device.type == "cuda"
        step: Step = Replayed(learn) if replayable else learn
        validation = self.validation.draw(plan.balance)
        best, best_state, waited = math.inf, None, 0
        for epoch in range(plan.epochs):
            model.train()
            rows = self.train.draw(plan.balance)
            # A last row joins the batch before it, since batch norm needs two.
            for start, end in pairwise([*range(0, max(len(rows) - 1, 1), size), len(rows)]):
                self.epoch.fill_(epoch + start / len(rows))
                self.batch = rows[start:end]
                value = step(self.batch.x, self.batch.y)
            self.batch = None
            del rows  # or the next epoch's copy would be made beside it
            self.epoch.fill_(epoch + 1)
            model.eval()
            _finite(value.item(), epoch)
            if epoch < warmup or adam.count < plan.min_steps:
                continue
            judged = _finite(self._mean_loss(model, validate or loss, validation), epoch)
            waited = 0 if judged < best - plan.min_gain else waited + 1
            if judged < best:
                best, best_state = judged, copy.deepcopy(model.state_dict())
            if waited >= plan.patience:
                break
        if best_state is not None:
            model.load_state_dict(best_state)
        return model

    def _mean_loss(self, model: nn.Module, loss: Loss, rows: Rows) -> float:
        """Gradients stay on, since a loss may run an attack."""
        sums = []
        for start in range(0, len(rows), BATCH):
            self.batch = batch = rows[start : start + BATCH]
            sums.append(loss(model, batch.x, batch.y).item() * len(batch))
        self.batch = None
        return sum(sums) / len(rows)


def _finite(loss: float, epoch: int) -> float:
    if not math.isfinite(loss):
        raise MethodError(f"The loss became NaN or infinite in epoch {epoch + 1}.")
    return loss
