"""What running another library's attack takes, whichever the library."""

import copy
import math
from abc import abstractmethod
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.bridges import foreign
from sage_builtin.bridges.frame import Frame

FAR = 100.0
"""How far rows may go where neither a budget nor a range stops them."""
RESERVED = {
    *("model", "estimator", "estimator_orig", "classifier", "eps", "max_epsilon", "n_classes"),
    *("targeted", "seed", "verbose", "summary_writer", "parallel_pool_size"),
}
"""Arguments that the threat or the harness decides, or that write files or start processes."""


class Bridge(sb.Attack):
    """Libraries know neither frozen columns nor a range for each row.

    So rows are attacked in groups that agree on both, and a library sees the free columns alone.
    """

    unit: ClassVar[bool]
    """The library clamps everything to [0, 1]."""

    @abstractmethod
    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        """The library's class and its arguments, with lengths in encoded units."""

    @abstractmethod
    def find(self, name: str) -> type: ...

    @abstractmethod
    def shape(self, name: str, columns: int) -> tuple[int, ...]: ...

    @abstractmethod
    def prepare(self, kind: type, frame: Frame, eps: float, given: dict[str, Any]) -> Any:
        """A function from the library's inputs and their classes to attacked inputs."""

    def attempts(self) -> int:
        return 1

    def files(self, folder: Path) -> list[Path]:
        """Check the class and its arguments by attacking two toy rows."""
        kind = self._checked(0.1)[0]
        x, net = torch.linspace(0.1, 0.9, 18).view(2, 9), nn.Linear(9, 4)
        net.load_state_dict({"weight": torch.eye(4, 9), "bias": torch.zeros(4)})
        with foreign.trying(kind):
            self.perturb(net, x, sb.predict(net, x), sb.Threat.around(x, 0.1, 0, 1))
        return []

    def _checked(self, eps: float) -> tuple[type, dict[str, Any]]:
        name, given = self.translate(eps)
        foreign.check(kind := self.find(name), given, RESERVED)
        return kind, given

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        threat = replace(threat, mutable=threat.mutable & (threat.lower < threat.upper))
        if not (threat.eps and len(x) and threat.mutable.any()):
            return x
        detector, loss = copy.deepcopy(detector).requires_grad_(False), sb.cross_entropy(y)

        def attempt() -> sb.Best:
            rows = threat.project(self._attack(detector, x, y, threat), x)
            scores = sb.scores(detector, rows)
            return sb.Best(rows, loss(scores), scores.argmax(1) != y)

        return reduce(sb.Best.merge, (attempt() for _ in range(self.attempts()))).x

    def _attack(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        (kind, given), result = self._checked(threat.eps), x.clone()
        free, reach = threat.mutable.nonzero()[:, 0], min(threat.eps, FAR)
        lo = torch.where(threat.lower.isfinite(), threat.lower, x.amin(0) - reach).minimum(x)
        hi = torch.where(threat.upper.isfinite(), threat.upper, x.amax(0) + reach).maximum(x)
        keys = torch.cat([x[:, ~threat.mutable], lo[:, free], hi[:, free]], 1)
        groups = keys.unique(dim=0, return_inverse=True)[1]
        if not foreign.defaults(kind).keys() & {"eps", "max_epsilon"}:
            groups[sb.predict(detector, x) != y] = -1  # some would flip these to the right class
        shape = self.shape(kind.__name__, len(free))
        for group in groups[groups >= 0].unique():
            rows = (groups == group).nonzero()[:, 0]
            limits = sb.Box(lo[rows[0], free], hi[rows[0], free])
            frame = Frame(detector, x[rows[0]], free, limits, shape, self.unit)
            inputs = frame.pack(x[rows][:, free])
            with torch.enable_grad():
                attacked = self.prepare(kind, frame, threat.eps, given)(inputs.clone(), y[rows])
            result[rows[:, None], free] += frame.unpack(attacked.detach() - inputs).nan_to_num(0.0)
        return result


def square(columns: int, channels: int = 1) -> tuple[int, ...]:
    """The shape of the smallest image that patch attacks can work on."""
    side = max(math.ceil(math.sqrt(columns / channels)), 5)
    return channels, side, side


def step_in_proportion(kind: type, step: str, eps: float) -> dict[str, float]:
    """A default step that is to `eps` as the class's own default step is to its default budget."""
    own = foreign.defaults(kind)
    return {step: eps * own[step] / own["eps"]} if step in own and "eps" in own else {}
