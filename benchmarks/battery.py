"""The worst-case battery beside the exact worst case and ART's AutoAttack, in CPU seconds.

ART's AutoAttack gets every help that it needs to run on these rows: a third class that never
wins, without which its DLR loss fails, categories put back inside the net, and one large batch.
Its fourth attack, Square, takes images only and is left out.
"""

import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch
from art.attacks import evasion as art
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

import sage_bench as sb
from benchmarks import common, exact
from sage_bench.models.detectors import predict
from sage_builtin.defenses.distillation import Distillation
from sage_builtin.defenses.pgd_at import PgdAt
from sage_builtin.tracks.worst_case.battery import Battery
from sage_builtin.tracks.worst_case.sampling import sample
from sage_builtin.tracks.worst_case.track import problem_of, run_battery

HIDDEN = [20, 10]
ROWS = 1000
EPSILONS = [0.01, 0.1, 0.2, 0.3]
SECONDS = 30
"""The solver's limit for one row."""
SPLIT = 1
"""The battery's restarts were chosen on split 0, so it is judged on other rows and nets."""

T = TypeVar("T")


class ForArt(nn.Module):
    def __init__(self, net: nn.Module, width: int, numbers: int):
        super().__init__()
        self.net, self.category = net, torch.arange(width) >= numbers

    def forward(self, x: Tensor) -> Tensor:
        z = self.net(torch.where(self.category, x.detach().round(), x))
        return torch.cat([z, z.detach().amin(1, keepdim=True) - 100], 1)


def auto_attack(net: nn.Module, x: Tensor, y: Tensor, threat: sb.Threat, numbers: int) -> Tensor:
    """Which rows ART's AutoAttack leaves standing, with the settings of its own default list."""
    model = PyTorchClassifier(
        ForArt(net, x.shape[1], numbers),
        nn.CrossEntropyLoss(),
        x.shape[1:],
        nb_classes=3,
        clip_values=(threat.lower.numpy(), threat.upper.maximum(threat.lower + 1e-6).numpy()),
        device_type="cpu",
    )
    shared = {"batch_size": len(x), "verbose": False}
    budget = {"eps": threat.eps, "eps_step": 2 * threat.eps}
    attacks = [
        art.AutoProjectedGradientDescent(model, loss_type=loss, **budget, **shared)
        for loss in ("cross_entropy", "difference_logits_ratio")
    ]
    attacks.append(art.DeepFool(model, epsilon=1e-3, **shared))
    found = art.AutoAttack(model, attacks=attacks, batch_size=len(x), **budget).generate(
        x.numpy(), np.eye(3)[y]
    )
    return (predict(net, threat.project(torch.from_numpy(found), x)) == y) & (predict(net, x) == y)


def clocked(work: Callable[..., T], *arguments: object) -> tuple[float, T]:
    common.seed()
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def truth(net: nn.Sequential, problem: sb.Problem, standing: Tensor) -> tuple[Tensor, int]:
    """Which of the `standing` cells are robust, and how many stay undecided and count as not."""
    robust, undecided = torch.zeros_like(standing), 0
    for level in reversed(range(len(standing))):
        lo, hi = problem.threats[level].box(problem.x)
        for row in (standing[level] & ~robust[level]).nonzero()[:, 0]:
            verdict = exact.robust(net, lo[row], hi[row], int(problem.y[row]), SECONDS)
            robust[: level + 1, row] = bool(verdict)
            undecided += verdict is None
    return robust, undecided


def nets(hidden: list[int]) -> Iterator[tuple[str, nn.Module]]:
    task = common.task(common.unsw(split_seed=SPLIT), hidden=hidden)
    yield "plain", task.baseline
    yield "PGD-AT", PgdAt().fit(task)
    yield "distilled", Distillation().fit(task)


def main() -> None:
    torch.set_num_threads(1)
    logging.getLogger("art").setLevel(logging.ERROR)
    data = common.unsw(split_seed=SPLIT)
    common.seed()
    rows = sample(data, ROWS, "cpu")
    x, y, numbers = rows.x, rows.y, len(data.space.numbers)
    threats = [sb.Threat.of(data.space, eps) for eps in EPSILONS]
    trained = dict(nets(HIDDEN))
    shared, problem = clocked(problem_of, x, y, threats, trained["plain"])
    scores, times = [], []
    for name, net in trained.items():
        our_time, search = clocked(run_battery, net, problem, Battery())
        runs = [clocked(auto_attack, net, x, y, threat, numbers) for threat in threats]
        ours, theirs = search.error == 0, torch.stack([left for _, left in runs])
        theirs = theirs.cumprod(0).bool()
        exact_time, (robust, undecided) = clocked(truth, net, problem, ours & theirs)
        if (search.proven & ~robust).any():
            raise SystemExit(f"{name}: the solver does not confirm a certificate.")
        for level, eps in enumerate(EPSILONS):
            kinds = (search.proven, robust, ours, theirs)
            shares = [f"{100 * kind[level].float().mean():.1f}" for kind in kinds]
            missed = [int((kind & ~robust)[level].sum()) for kind in (ours, theirs)]
            scores.append([name, eps, *shares, *missed])
        our_time, their_time = our_time + shared, sum(seconds for seconds, _ in runs)
        seconds = [f"{value:.1f}" for value in (our_time, their_time, exact_time)]
        times.append([name, *seconds[:2], f"{their_time / our_time:.1f}x", seconds[2], undecided])
    note = f"UNSW-NB15, two classes, {ROWS:,} test rows, hidden layers {HIDDEN}."
    columns = ["Proven", "Truth", "Battery", "AutoAttack", "Battery misses", "AutoAttack misses"]
    common.show("Worst-case accuracy in percent", ["Net", "Epsilon", *columns], scores, note)
    columns = ["Battery", "AutoAttack", "Speed-up", "MILP", "Undecided rows"]
    common.show("CPU seconds for all four epsilons", ["Net", *columns], times, note)
