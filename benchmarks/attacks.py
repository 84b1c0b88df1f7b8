"""Our attacks beside ART's and torchattacks': the same rows, net, budget, steps and threads.

The problem is one that all three state without an adapter, so no peer pays for a bridge. As in the
SAGE paper, standardised rows are clipped to [-5, 5] and every column may move. That range is mapped
to [0, 1], and the map back is folded into the net's first layer.
"""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torchattacks as ta
from art.attacks import evasion as art
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

import sage_bench as sb
from benchmarks import common
from sage_builtin.attacks import sage_attacks

SPAN = 10
EPSILONS = (0.01, 0.1, 0.2, 0.3)
GRID = ("fgsm", "bim", "pgd", "apgd", "deepfool", "sini-fgsm", "vni-fgsm")
SHORT = {name: {"steps": 10} for name in ("pgd", "apgd", "zoo")} | {"vni-fgsm": {"samples": 5}}
"""The peers' own defaults, which the repeats use to save time."""
BATCHES = (256, 1024, 4096, 16_384)
PATIENCE = 3.0
"""A peer's batch stops growing once the next one would take more seconds than this."""

Peer = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Case:
    title: str
    net: nn.Sequential
    x: Tensor
    y: Tensor
    short: bool = True
    eps: float = 0.1 / SPAN

    def method(self, name: str) -> sb.Attack:
        return sage_attacks()[name](**SHORT.get(name, {}) if self.short else {})

    def success(self, rows: Tensor) -> float:
        """The share of the first rows that are wrong, clean or attacked, within the budget."""
        x, y = self.x[: len(rows)], self.y[: len(rows)]
        held = sb.Threat.around(x, self.eps, 0, 1).project(rows.nan_to_num(), x)
        wrong = (sb.predict(self.net, held) != y) | (sb.predict(self.net, x) != y)
        return wrong.float().mean().item()


class Run(NamedTuple):
    seconds: float
    """For one row."""
    rows: Tensor


def case(title: str, rows: int, many_classes: bool = False, **model: object) -> Case:
    data = common.unsw(many_classes)
    net = common.task(data, **model).baseline
    with torch.no_grad():
        net[0].bias -= SPAN / 2 * net[0].weight.sum(1)
        net[0].weight *= SPAN
    held_out = data.selection + data.test
    held_out = held_out[torch.randperm(len(held_out))[:rows]]
    return Case(title, net, (held_out.x / SPAN + 0.5).clamp(0, 1), held_out.y)


def peers(name: str, case: Case, batch: int) -> dict[str, Peer]:
    """Each library's version of an attack, with our settings."""
    own, eps = case.method(name), case.eps
    net = copy.deepcopy(case.net).requires_grad_(False)
    image_net = nn.Sequential(nn.Flatten(), *net)
    shape, classes = case.x.shape[1:], net[-1].out_features
    model = PyTorchClassifier(
        net, nn.CrossEntropyLoss(), shape, classes, clip_values=(0, 1), preprocessing=None
    )

    def from_art(kind: type, **arguments: object) -> Peer:
        attack = kind(model, **{"batch_size": batch} | arguments)
        return lambda x, y: torch.from_numpy(attack.generate(x.numpy(), y.numpy()))

    def as_images(attack: ta.attack.Attack) -> Peer:
        return lambda x, y: attack(x[:, None, None], y).flatten(1)

    if name == "fgsm":
        return {"ART": from_art(art.FastGradientMethod, eps=eps), "torchattacks": ta.FGSM(net, eps)}
    loop = {"max_iter": own.steps, "verbose": False}
    if name == "deepfool":
        return {
            "ART": from_art(art.DeepFool, epsilon=own.overshoot, **loop),
            "torchattacks": ta.DeepFool(net, own.steps, own.overshoot),
        }
    if name == "zoo":
        probes = {"nb_parallel": own.coordinates, "variable_h": own.probe, "batch_size": 1}
        model.set_params(clip_values=None)  # it would clamp the change, so no column could fall
        rates = {"learning_rate": own.stride(eps), "initial_const": 1e3}
        return {"ART": from_art(art.ZooAttack, **rates, **probes, **loop)}
    if name == "apgd":
        start = {"eps": eps, "eps_step": 2 * eps, "nb_random_init": 1}
        return {
            "ART": from_art(art.AutoProjectedGradientDescent, **start, **loop),
            "torchattacks": as_images(ta.APGD(image_net, eps=eps, steps=own.steps)),
        }
    walk = (eps, own.stride(eps), own.steps)
    if name == "sini-fgsm":
        return {"torchattacks": as_images(ta.SINIFGSM(image_net, *walk, m=own.copies))}
    if name == "vni-fgsm":
        return {"torchattacks": as_images(ta.VNIFGSM(image_net, *walk, N=own.samples))}
    loop |= {"eps": eps, "eps_step": own.stride(eps), "num_random_init": int(name == "pgd")}
    return {  # torchattacks' PGD without its random start is a faster BIM than its BIM
        "ART": from_art(art.ProjectedGradientDescent, **loop),
        "torchattacks": ta.PGD(net, *walk, random_start=name == "pgd"),
    }


def time_ours(name: str, case: Case) -> Run:
    method, threat = case.method(name), sb.Threat.around(case.x, case.eps, 0, 1)
    seconds, rows = common.timed(lambda: method.perturb(case.net, case.x, case.y, threat), 0.3)
    return Run(seconds / len(rows), rows)


def time_peer(name: str, case: Case, library: str, batch: int) -> Run:
    """One batch. A peer takes batch after batch, so more rows cost it the same for each."""
    attack, x, y = peers(name, case, batch)[library], case.x[:batch], case.y[:batch]
    seconds, rows = common.timed(lambda: attack(x, y), 0.15)
    return Run(seconds / len(rows), rows.detach())


def fastest_peer(name: str, case: Case) -> tuple[str, Run]:
    """The faster library, at its best batch size."""
    runs = []
    for library in peers(name, case, 1):
        for batch in [32] if name == "zoo" else BATCHES:
            runs.append((library, run := time_peer(name, case, library, batch)))
            if batch >= len(case.x) or 4 * batch * run.seconds > PATIENCE:
                break
    return min(runs, key=lambda pair: pair[1].seconds)


def compare(case: Case, names: tuple[str, ...] = (*GRID, "zoo")) -> dict[str, tuple[str, int]]:
    """Show one table. Gives the best library and batch size for each attack."""
    lines, best = [], {}
    for name in names:
        ours, (library, peer) = time_ours(name, case), fastest_peer(name, case)
        best[name] = library, batch = library, len(peer.rows)
        rates = (f"{case.success(rows):.1%}" for rows in (ours.rows[:batch], peer.rows))
        speeds = (f"{1 / run.seconds:,.0f}" for run in (ours, peer))
        ratio = f"{peer.seconds / ours.seconds:.1f}x"
        lines.append([name, library, f"{batch:,}", *speeds, ratio, *rates])
    columns = ["Attack", "Faster peer", "Its batch", "Our rows/s", "Its rows/s", "Ratio"]
    steps = "the peers' default steps" if case.short else "our default steps"
    note = (
        f"Epsilon 0.1, {steps}. We take "
        f"{len(case.x):,} rows. A peer is timed on one batch, where success is compared."
    )
    common.show(case.title, [*columns, "Our success", "Its success"], lines, note)
    return best


def grid(case: Case, best: dict[str, tuple[str, int]]) -> None:
    totals, lines = torch.zeros(len(GRID), 4), []
    for total, name in zip(totals, GRID, strict=True):
        for eps in EPSILONS:
            cell = replace(case, eps=eps / SPAN)
            ours, peer = time_ours(name, cell), time_peer(name, cell, *best[name])
            rates = [cell.success(rows) for rows in (ours.rows[: len(peer.rows)], peer.rows)]
            total += torch.tensor([ours.seconds, peer.seconds, *rates])
    for name, part in [*zip(GRID, totals[:, None], strict=True), ("all", totals)]:
        ours, peer = part[:, :2].sum(0) * len(case.x)
        rates = [f"{rate / len(EPSILONS):.1%}" for rate in part[:, 2:].mean(0)]
        lines.append([name, f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.1f}x", *rates])
    common.show(
        "The attack grid",
        ["Attack", "Our seconds", "Fastest peer's", "Ratio", "Our success", "Its success"],
        lines,
        f"Epsilons {EPSILONS} on {len(case.x):,} rows; a peer's time is scaled from one batch.",
    )


def products(net: nn.Sequential, rows: int = 2000) -> float:
    """The seconds, for one row, of the matrix products alone that one gradient needs."""
    weights = [layer.weight.detach() for layer in net[::2]]
    weights += [weight.T for weight in reversed(weights)]
    work = [(w, torch.rand(w.shape[1], rows), torch.empty(len(w), rows)) for w in weights]
    return common.timed(lambda: [torch.mm(w, x, out=out) for w, x, out in work])[0] / rows


def profile(cases: list[Case]) -> None:
    """Where one thread's time goes. No attack can be faster than its matrix products."""
    lines, threads = [], torch.get_num_threads()
    torch.set_num_threads(1)
    for one in cases:
        floor, one = products(one.net), replace(one, x=one.x[:4096], y=one.y[:4096])
        for name, gradients in (("fgsm", 1), ("pgd", 10)):
            ours, peer = time_ours(name, one), time_peer(name, one, "torchattacks", 4096)
            times = (gradients * floor, ours.seconds, peer.seconds)
            figures = [f"{1e6 * seconds:.2f}" for seconds in times]
            lines.append([one.title, name, *figures, f"{peer.seconds / times[0]:.1f}x"])
    columns = ["Case", "Attack", "Products alone", "Ours", "torchattacks", "Highest possible ratio"]
    common.show("Profile", columns, lines, "Microseconds a row.")
    torch.set_num_threads(threads)


def main() -> None:
    logging.getLogger("art").setLevel(logging.ERROR)
    paper = case("The paper's net on UNSW-NB15", 16_384)
    wide = case("A wide net, 512-256-128", 2048, hidden=[512, 256, 128], epochs=2)
    full = replace(paper, short=False)
    grid(full, compare(full))
    compare(wide)
    compare(case("Ten classes", 16_384, many_classes=True))
    compare(replace(paper, title="100 rows", x=paper.x[:100], y=paper.y[:100]))
    again = torch.arange(1_000_000) % len(paper.x)
    million = Case("1,000,000 rows, by repetition", paper.net, paper.x[again], paper.y[again])
    compare(million, GRID)
    profile([paper, wide])
