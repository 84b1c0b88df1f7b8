import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

import sage_bench as sb


class ZOO(sb.Attack):
    """Estimate the gradient from scores alone, a few columns at a time.

    Chen et al., "ZOO: Zeroth Order Optimization Based Black-box Attacks to Deep Neural Networks
    without Training Substitute Models", AISec 2017. The budget replaces the paper's distance term.
    A row costs at most `steps * (2 * coordinates + 1)` queries.
    """

    steps: PositiveInt = 50
    """The most Adam steps for one row, which stops once it is misclassified."""
    step_size: PositiveFloat | None = None
    """Adam's learning rate in encoded units. By default a tenth of epsilon."""
    coordinates: PositiveInt = 32
    """How many mutable columns each step probes."""
    probe: PositiveFloat = 1e-3
    """How far each side of the row the probes lie."""

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        result, box, free = x.clone(), threat.box(x), threat.mutable.nonzero()[:, 0]
        rate, rows = self.step_size or threat.eps / 10, torch.arange(len(x), device=x.device)
        mean, square, count = torch.zeros_like(x), torch.zeros_like(x), torch.zeros_like(x[0])
        for _ in range(self.steps if len(free) else 0):
            on = sb.predict(detector, result[rows]) == y[rows]
            rows, mean, square = rows[on], mean[on], square[on]
            if not len(rows):
                break
            at, columns = result[rows], free[torch.randperm(len(free))[: self.coordinates]]
            gradient = self.estimate(detector, at, y[rows], columns)
            count[columns] += 1
            mean[:, columns] = m = mean[:, columns].lerp(gradient, 0.1)
            square[:, columns] = v = square[:, columns].lerp(gradient**2, 0.001)
            m, v = m / (1 - 0.9 ** count[columns]), v / (1 - 0.999 ** count[columns])
            at[:, columns] += rate * m / (v.sqrt() + 1e-8)
            result[rows] = box.rows(rows).clamp(at)
        return result

    def estimate(self, detector: nn.Module, x: Tensor, y: Tensor, columns: Tensor) -> Tensor:
        """Central differences of the margin along `columns`, `(n, len(columns))`."""
        loss, probes = sb.margin(y), self.probe * torch.eye(x.shape[1]).to(x)[columns]
        rises = [
            loss(sb.scores(detector, x + p)) - loss(sb.scores(detector, x - p)) for p in probes
        ]
        return (torch.stack(rises, 1) / (2 * self.probe)).nan_to_num(0.0, 0.0, 0.0)
