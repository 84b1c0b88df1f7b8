"""`robust-trees` beside single monotone boosters, GROOT and CertTA, on real traffic.

`python -m benchmarks.robust_trees [levels|groot|doh]...` runs some of the tables.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xgboost
from torch import nn

import sage_bench as sb
from benchmarks.common import seed, show
from sage_bench.data.split import Split, split
from sage_bench.data.table import Labelled
from sage_bench.evaluation import stages
from sage_builtin.datasets import sage_datasets
from sage_builtin.defenses.gradient_boosting import GradientBoosting
from sage_builtin.defenses.robust_trees.defense import RobustTrees

FLOWS = ("unsw-nb15", "ton-iot", "cic-ids2017", "luflow", "westermo")
WIDEST = ("large", "unlimited")
MAX_ROWS, PROVEN_ROWS, FALSE_ALARMS = 140_000, 5000, 0.01
LADDER = (2, 7, 20, 100, 1000)
"""Budgets on `doh`, in packets. Each packet comes with 250 bytes and half a second."""


class OneBooster(sb.Defense):
    """XGBoost on each moving column twice. A malicious row shows its box at one of the levels."""

    threat: list[str]

    def fit(self, task: sb.Task) -> nn.Module:
        x, y = task.train.x, task.train.y != task.benign
        boxes = [task.threat(level).region(x).outer_box() for level in self.threat]
        drawn = torch.randint(len(boxes), (len(x),)), torch.arange(len(x))
        lo, hi = (torch.stack(edge)[drawn] for edge in zip(*boxes, strict=True))
        moves = torch.ne(*task.threat(task.levels[-1]).region(x).outer_box()).any(0)
        moving = moves.nonzero()[:, 0].tolist()
        settings = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.2, "nthread": 1}
        settings["monotone_constraints"] = (*moves.int().tolist(), *[-1] * len(moving))
        shown = torch.cat([lo, hi[:, moving]], 1).clamp(-1e30, 1e30)
        model = xgboost.train(settings, xgboost.QuantileDMatrix(shown.numpy(), y.numpy()), 150)
        return sb.TreeEnsemble.from_xgboost(model, [*range(x.shape[1]), *moving])


class Groot(sb.Defense):
    """GROOT's forest. It takes one reach for each column, so of a level it gets the median one."""

    threat: str | float
    trees: int = 30

    def fit(self, task: sb.Task) -> nn.Module:
        sys.modules.setdefault("numpy.lib.function_base", np)  # it was written for NumPy 1
        from groot.model import GrootRandomForestClassifier

        x, y, threat = task.train.x, task.train.y, task.threat(self.threat)
        sender = isinstance(self.threat, str)
        reach = [threat.mutable * threat.eps] * 2
        if sender:
            box = threat.region(x[y == 1]).outer_box()
            reach = [(edge - x[y == 1]).abs().median(0).values.clamp(max=1e6) for edge in box]
        forest = GrootRandomForestClassifier(
            self.trees,
            attack_model=[*zip(*(side.tolist() for side in reach), strict=True)],
            one_adversarial_class=sender,
            compile=False,
            random_state=0,
        ).fit(x.double().numpy(), y.numpy())
        trees = [read_groot(tree.root_) for tree in forest.estimators_]
        return sb.TreeEnsemble([[sb.Tree.leaf(0.0)], trees])


def read_groot(root: Any) -> sb.Tree:
    """Its leaves hold the lead of the second class's share over the first's."""
    nodes, rows = [root], []
    for node in nodes:
        if node.is_leaf():
            rows.append((-1, -1, 0, 0.0, 0, [node.value[1] - node.value[0]], 1))
        else:
            rows.append((len(nodes), len(nodes) + 1, node.feature, node.threshold, 0, [0.0], 1))
            nodes += [node.left_child, node.right_child]
    return sb.Tree(*map(np.array, zip(*rows, strict=True)))


class Trial(NamedTuple):
    """A dataset, and the malicious rows on which detection is measured."""

    table: Labelled
    data: Split
    attacks: sb.Rows

    @classmethod
    def of(cls, name: str, **settings: Any) -> "Trial":
        folder = Path(os.environ.get("SAGE_BENCH_DATA", "")) / name
        table = stages.load(sage_datasets()[name](**settings), str(folder))
        seed()
        data = split(table, max_rows=MAX_ROWS)
        return cls(table, data, data.test[data.test.y != data.benign].draw()[:PROVEN_ROWS])

    def regions(self) -> dict[str, Any]:
        found = sb.regions(self.table, self.data.space, self.attacks.source.numpy(), self.attacks.x)
        return dict(zip(self.table.constraints.levels, found, strict=True))

    def train(self, defense: sb.Defense) -> tuple[nn.Module, float]:
        seed()
        return clocked(
            lambda: stages.train(self.data, sb.Model(), "cpu", defense, table=lambda: self.table)
        )

    def scores(self, detector: nn.Module, rows: sb.Rows) -> torch.Tensor:
        return sb.attack_score(sb.scores(detector, rows.x), self.data.benign)

    def operate(self, detector: nn.Module) -> tuple[float, list[str]]:
        """The selection rows' threshold, and the false alarms and detection that it gives."""
        selection, test = (
            r[r.y == self.data.benign] for r in (self.data.selection, self.data.test)
        )
        threshold = sb.threshold_for(self.scores(detector, selection), FALSE_ALARMS)
        alarms, found = (self.scores(detector, rows) > threshold for rows in (test, self.attacks))
        return threshold, [percent(alarms, 2), percent(found)]

    def measure(self, defense: sb.Defense, boxes: list[sb.Box]) -> list[str]:
        detector, seconds = self.train(defense)
        threshold, rates = self.operate(detector)
        proofs = (sb.certify_detection(detector, b, self.data.benign, threshold) for b in boxes)
        return [*rates, *map(percent, proofs), f"{seconds:.1f}"]


trial = cache(Trial.of)


def clocked(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def percent(hits: torch.Tensor, digits: int = 1) -> str:
    return f"{100 * hits.double().mean():.{digits}f}"


def compared(names: tuple[str, ...], defenses: dict[str, sb.Defense]) -> Iterator[list[str]]:
    for name in names:
        regions = trial(name).regions()
        boxes = [regions[level].outer_box() for level in WIDEST]
        for title, defense in defenses.items():
            yield [name, title, *trial(name).measure(defense, boxes)]


def levels() -> None:
    defenses = {
        "gradient-boosting": GradientBoosting(),
        "one booster, all levels": OneBooster(threat=["small", *WIDEST]),
        **{f"one booster, {level}": OneBooster(threat=[level]) for level in WIDEST},
        "robust-trees": RobustTrees(),
    }
    columns = ["data", "defense", "false alarms", "unattacked", *WIDEST, "CPU seconds"]
    show("Proven detection at a 1% false-alarm target", columns, compared(FLOWS, defenses))


def groot() -> None:
    unsw = trial("unsw-nb15")
    unsw.train(Groot(threat="large", trees=1))  # Numba compiles it
    defenses = {f"GROOT, {level}": Groot(threat=level) for level in WIDEST}
    rows = compared(("unsw-nb15",), defenses | {"robust-trees": RobustTrees()})
    columns = ["data", "defense", "false alarms", "unattacked", *WIDEST, "CPU seconds"]
    show("Beside GROOT, against the sender", columns, rows)

    def within(defense: sb.Defense) -> list[str]:
        (detector, seconds), test = unsw.train(defense), unsw.data.test.draw()[:PROVEN_ROWS]
        box = sb.Threat.of(unsw.data.space, 0.1).box(test.x)
        hits = sb.predict(detector, test.x) == test.y, sb.certify(detector, box, test.y)
        return [*map(percent, hits), f"{seconds:.1f}"]

    rows = [["GROOT", *within(Groot(threat=0.1))], ["robust-trees", *within(RobustTrees(eps=0.1))]]
    show("Beside GROOT, within epsilon 0.1", ["defense", "accuracy", "proven", "CPU seconds"], rows)


def doh() -> None:
    budgets = {f"{n}": {"packets": n, "bytes": 250 * n, "seconds": n / 2} for n in LADDER}
    budgets["any"] = dict.fromkeys(["packets", "bytes", "seconds"], "any")
    flows = Trial.of("doh", constraints={"ends": "both", "levels": budgets})
    detector, _ = flows.train(RobustTrees(threat=list(budgets)))
    threshold, (alarms, found) = flows.operate(detector)
    prove = partial(sb.certify_detection, detector, benign=flows.data.benign, threshold=threshold)
    prove(flows.regions()["any"].outer_box())  # Numba compiles it
    # The few test tunnels are repeated, so that the times are those of a batch.
    batch = flows._replace(attacks=flows.attacks[torch.arange(len(flows.attacks)).repeat(50)])
    rows, (regions, reading) = [], clocked(batch.regions)
    for name, region in regions.items():
        box, boxing = clocked(region.outer_box)
        proven, proving = clocked(partial(prove, box))
        times = [reading / len(regions) + boxing, proving]
        micro = [f"{1e6 * seconds / len(proven):.0f}" for seconds in times]
        rows.append([*budgets[name].values(), percent(proven), *micro])
    benign = (flows.data.test.y == flows.data.benign).sum()
    show(
        "Tunnels in DNS over HTTPS, with both ends held",
        ["packets", "bytes", "seconds", "proven", "µs a flow: box", "proof"],
        rows,
        f"{found}% of {len(flows.attacks)} tunnels are detected unattacked, with {alarms}% false "
        f"alarms among {benign} flows. CertTA proves 3 to 7 added packets, by our reading of its "
        "formula, in a published 0.17 to 3.6 s a flow; its split and its models differ.",
    )


def main() -> None:
    torch.set_num_threads(1)
    tables = {"levels": levels, "groot": groot, "doh": doh}
    for name in sys.argv[1:] or tables:
        tables[name]()


if __name__ == "__main__":
    main()
