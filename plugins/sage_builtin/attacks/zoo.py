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
    """Adam's learning rate in encoded units. By default 5 epsilon / steps, and more where each
    step probes under half of the columns, so that every column can cross its box."""
    coordinates: PositiveInt = 32
    """How many mutable columns each step probes."""
    probe: PositiveFloat = 1e-3
    """How far each side of the row the probes lie."""

    def stride(self, eps: float, columns: int = 0) -> float:
        return self.step_size or 5 * eps / self.steps * max(1, columns / (2 * self.coordinates))

    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat) -> Tensor:
        rate = self.stride(threat.eps, int(threat.mutable.sum()))

        def work(batch: sb.AttackBatch) -> Tensor:
            free = threat.mutable[: batch.x.shape[1]].nonzero()[:, 0]
            result, point, true = batch.x.clone(), batch.x, y[batch.index]
            rows, count = torch.arange(len(true), device=x.device), point.new_zeros(point.shape[1])
            mean, square = torch.zeros_like(point), torch.zeros_like(point)
            for _ in range(self.steps if len(free) else 0):
                on = (batch.logits(point).max(1).indices == true[rows]).nonzero()[:, 0]
                if not len(on):
                    break
                batch, rows = batch.only(on), rows[on]
                point, mean, square = (batch.take(part, on) for part in (point, mean, square))
                columns = free[batch.noise(len(free)).argsort()[: self.coordinates]]
                gradient = self.estimate(batch, point, columns)
                count[columns] += 1
                mean[:, columns] = m = mean[:, columns].lerp(gradient, 0.1)
                square[:, columns] = v = square[:, columns].lerp(gradient**2, 0.001)
                m, v = m / (1 - 0.9 ** count[columns]), v / (1 - 0.999 ** count[columns])
                point[:, columns] += rate * m / (v.sqrt() + 1e-8)
                result[rows] = batch.clamp_(point)
            return result

        return sb.in_batches(detector, x, sb.margin(y), threat, work)

    def estimate(self, batch: sb.AttackBatch, point: Tensor, columns: Tensor) -> Tensor:
        """Central differences of the loss along `columns`, from scores alone."""
        probes = self.probe * torch.eye(point.shape[1]).to(point)[columns]
        return (batch.differences(point, probes) / (2 * self.probe)).nan_to_num(0.0, 0.0, 0.0)
