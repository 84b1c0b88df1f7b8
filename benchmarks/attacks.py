"""Our attacks beside ART's and torchattacks': the same rows, net, budget, steps and threads.

The problem is one that all three state without an adapter, so no peer pays for a bridge. As in the
SAGE paper, standardised rows are clipped to [-5, 5] and every column may move. That range is mapped
to [0, 1], and the map back is folded into the net's first layer.

"Products alone" is the ratio that we would reach if all but our matrix products took no time.
"""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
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
PATIENCE = 2.0
"""A peer is given no more rows, in a batch or in all, than it can attack in about these seconds."""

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


class Choice(NamedTuple):
    """A peer at one batch size."""

    seconds: float
    """For one row."""
    library: str
    batch: int


class Result(NamedTuple):
    ours: float
    peer: float
    """Seconds for one row."""
    products: float
    """The part of our seconds that matrix products take."""
    our_success: float
    peer_success: float

    def cells(self) -> list[str]:
        speeds = [f"{1 / seconds:,.0f}" for seconds in (self.ours, self.peer)]
        ratios = [f"{self.peer / seconds:.1f}x" for seconds in (self.ours, self.products)]
        return [*speeds, *ratios, f"{self.our_success:.1%}", f"{self.peer_success:.1%}"]


COLUMNS = ["Our rows/s", "Its rows/s", "Ratio", "Products alone", "Our success", "Its success"]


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


def fastest_peer(name: str, case: Case) -> Choice:
    """The faster library, at its best batch size."""
    choices = []
    for library in peers(name, case, 1):
        for batch in [32] if name == "zoo" else BATCHES:
            attack, x, y = peers(name, case, batch)[library], case.x[:batch], case.y[:batch]
            seconds = common.timed(partial(attack, x, y), 0.15)[0]
            choices.append(Choice(seconds / len(x), library, len(x)))
            if batch >= len(case.x) or 4 * seconds > PATIENCE:
                break
    return min(choices)


def measure(name: str, case: Case, choice: Choice) -> Result:
    """We take all rows. The peer takes batch after batch, and success is compared on its rows."""
    method, threat = case.method(name), sb.Threat.around(case.x, case.eps, 0, 1)
    attack = peers(name, case, choice.batch)[choice.library]
    batches = list(zip(case.x.split(choice.batch), case.y.split(choice.batch), strict=True))
    batches = batches[: max(int(PATIENCE / choice.seconds / choice.batch), 1)]

    def ours(rows: int | None = None) -> Tensor:
        return method.perturb(case.net, case.x[:rows], case.y[:rows], threat)

    def theirs() -> Tensor:
        parts = [attack(x, y).detach() for x, y in batches]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    (own, found), (peer, given) = common.race([ours, theirs], 0.6)
    own, peer = own / len(found), peer / len(given)
    products = own * common.product_share(partial(ours, 4096))
    return Result(own, peer, products, case.success(found[: len(given)]), case.success(given))


def compare(case: Case, names: tuple[str, ...] = (*GRID, "zoo")) -> dict[str, Choice]:
    """Show one table. Gives the fastest peer of each attack."""
    best = {name: fastest_peer(name, case) for name in names}
    lines = [
        [name, choice.library, f"{choice.batch:,}", *measure(name, case, choice).cells()]
        for name, choice in best.items()
    ]
    steps = "the peers' default steps" if case.short else "our default steps"
    note = f"Epsilon 0.1, {steps}, {len(case.x):,} rows."
    common.show(case.title, ["Attack", "Faster peer", "Its batch", *COLUMNS], lines, note)
    return best


def grid(case: Case, best: dict[str, Choice]) -> None:
    cells = [replace(case, eps=eps / SPAN) for eps in EPSILONS]
    found = np.array([[measure(name, cell, best[name]) for cell in cells] for name in GRID])
    means = [*found.mean(1), found.mean((0, 1))]
    lines = [
        [name, *Result(*mean).cells()] for name, mean in zip((*GRID, "all"), means, strict=True)
    ]
    ours, peer = found[..., :2].sum((0, 1)) * len(case.x)
    note = f"Epsilons {EPSILONS} on {len(case.x):,} rows: {ours:.1f} s against {peer:.1f} s."
    common.show("The attack grid", ["Attack", *COLUMNS], lines, note)


def main() -> None:
    logging.getLogger("art").setLevel(logging.ERROR)
    paper = case("The paper's net on UNSW-NB15", 16_384)
    full = replace(paper, short=False)
    grid(full, compare(full))
    compare(case("A wide net, 512-256-128", 2048, hidden=[512, 256, 128], epochs=2))
    compare(case("Ten classes", 16_384, many_classes=True))
    compare(replace(paper, title="100 rows", x=paper.x[:100], y=paper.y[:100]))
    again = torch.arange(1_000_000) % len(paper.x)
    million = Case("1,000,000 rows, by repetition", paper.net, paper.x[again], paper.y[again])
    compare(million, GRID)
