"""The evasion track beside ART's masked PGD and beside twenty times its own effort; and CaFA."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier

from benchmarks import common
from sage_bench.data.split import Split, split
from sage_bench.data.table import Labelled, label
from sage_bench.evaluation import selection, stages
from sage_bench.threats.constraints.checker import faults
from sage_bench.tracks import costs
from sage_bench.tracks.evasion import Evasion
from sage_bench.tracks.evasion.scene import Attempts, Scene, attempt, stage
from sage_bench.tracks.evasion.track import score
from sage_builtin.attacks import sage_attacks
from sage_builtin.datasets import sage_datasets
from sage_builtin.defenses import sage_defenses
from sage_builtin.selectors import sage_selectors

QUERIES = Evasion().queries
Detectors = dict[str, torch.nn.Module]


def rates(detector: torch.nn.Module, scene: Scene, attempts: Attempts | None) -> np.ndarray:
    """The % of malicious rows that pass, unchanged and at each level, as the track scores them."""
    records = score(detector, scene, attempts, False).records
    return np.array([100 - 100 * record["detection_rate"] for record in records])


def art_pgd(detector: torch.nn.Module, scene: Scene) -> Attempts:
    """ART's targeted PGD on the controlled columns, repaired by our projection.

    Each row is given its own box, exactly, and keeps its best of all levels so far and two starts.
    """
    model = PyTorchClassifier(detector, torch.nn.CrossEntropyLoss(), (scene.space.width,), 2)
    columns = [scene.space.columns.index(name) for name in scene.rules.controlled]
    scale = torch.tensor([[scene.space.numbers[i].scale] for i in columns], dtype=torch.float64)
    mask = np.isin(np.arange(scene.space.width), columns).astype(np.float32)
    judge, real, found = scene.judge(detector), scene.frame.iloc[scene.distinct.numpy()], []
    for level in range(len(scene.rules.levels)):
        room = scene.room(level, scene.distinct)
        tries = [found[-1] if found else room.start]
        middle, half = (room.low + room.high) / 2, (room.high - room.low) / 2
        for centre, reach in ((middle, half), (room.start, half + (middle - room.start).abs())):
            x, eps = room.x.clone(), torch.full_like(room.x, 1e-12)
            x[:, columns] += ((centre - room.start) / scale).T.float()
            eps[:, columns] += (reach / scale).T.float()
            sizes = {"eps": eps.numpy(), "eps_step": eps.numpy() / 20, "batch_size": len(x)}
            attack = ProjectedGradientDescent(model, targeted=True, verbose=False, **sizes)
            given = attack.generate(x.numpy(), np.full(len(x), scene.benign), mask=mask)
            moved = (torch.from_numpy(given) - room.x)[:, columns].T * scale
            point = room.project(room.start + moved, rounds=5)
            broken = faults(scene.rules, real, room.frame(real, point), level).any(axis=1)
            tries.append(torch.where(torch.tensor(broken.to_numpy()), room.start, point))
        points = torch.stack(tries, 1)
        found.append(points[:, judge.rate(room, points).argmax(0), torch.arange(len(real))])
    return Attempts(torch.stack(found), torch.zeros(len(found), len(real), dtype=torch.long), 0)


def clocked(work):
    common.seed()
    start = time.process_time()
    return work(), time.process_time() - start


def strength(table: Labelled, data: Split, nets: Detectors) -> None:
    scene = stage(table, data, stages.sample(data, ["test"], 2000, "cpu"), True)
    assert isinstance(scene, Scene)
    rows, earlier = [], {1: [], 20: []}
    for name, net in nets.items():
        searches = {"ART's masked PGD, repaired": partial(art_pgd, net, scene)}
        for effort, first in earlier.items():
            searches[effort] = partial(attempt, net, scene, effort * QUERIES, first)
        for how, search in searches.items():
            found, seconds = clocked(search)
            earlier.get(how, []).append(found)
            shares = (f"{rate:.1f}" for rate in rates(net, scene, found))
            title = f"the track, effort x{how}" if how in earlier else how
            rows.append([name, title, *shares, f"{seconds:.1f}"])
    common.show(
        "Valid evasions on UNSW-NB15",
        ["System", "Search", "unchanged", *scene.rules.levels, "CPU s"],
        rows,
        f"The % of {len(scene.malicious):,} malicious test rows that pass as benign.",
    )


def speed(table: Labelled, data: Split, members: Detectors) -> None:
    rules = stages.Rules()
    seen = stages.attack(sage_attacks()["pgd"](), members["none"], data.selection, data, 0.1, rules)
    examples = selection.tabulate(
        [seen], data.selection, members, members["none"], data, 0.1, rules, False
    )
    routed = {
        name: selection.select(
            sage_selectors()[name](), examples, selection.choose(examples, None, 1)
        )
        for name in ("xgboost", "nearest", "random")
    }
    unseen = data.test + data.validation
    scene = stage(table, data, unseen[unseen.y != data.benign][:5000], True)
    assert isinstance(scene, Scene)
    rows, done = [], []
    for name, system in (members | routed).items():
        first = done[: len(members) if name in routed else 1]
        found, searching = clocked(partial(attempt, system, scene, QUERIES, first))
        scoring = clocked(partial(rates, system, scene, found))[1]
        done.append(found)
        rows.append([name, f"{searching + scoring:.1f}", f"{found.queries / 5000:.0f}"])
    note = "All three levels. The selectors choose among the three detectors above them."
    common.show("Time for 5,000 malicious rows", ["System", "CPU s", "Queries a row"], rows, note)


def attacks(data: Split, net: torch.nn.Module) -> None:
    rules = stages.Rules()
    rows, cafa = [], sage_attacks()["cafa"]
    for name, method in {
        "cafa, constraints = 0": cafa(constraints=0),
        "cafa, retries = 0": cafa(retries=0),
        "cafa": cafa(),
        "capgd": sage_attacks()["capgd"](),
    }.items():
        given = (method, net, data.test, data, 0.1, rules)
        moved, seconds = clocked(partial(stages.attack, *given))
        finding = costs.of(method, name, net, data.test, [0.1], [moved], data, rules)
        (cost,) = finding.details.values()
        at, accepted = cost["at"][0], cost["accepted"]
        figures = f"{at['success']:.1%}", f"{at['features_changed']:.1f}", f"{at['distance']:.3f}"
        rows.append([name, *figures, f"{accepted:.1%}" if accepted else "", f"{seconds:.1f}"])
    common.show(
        "CaFA and CAPGD at epsilon 0.1",
        ["Attack", "Success", "Features changed", "Distance", "Real rows accepted", "CPU s"],
        rows,
        f"The undefended net, {len(data.test):,} test rows.",
    )


def main() -> None:
    folder = Path(os.environ.get("SAGE_BENCH_DATA", "")) / "unsw-nb15"
    table = label(sage_datasets()["unsw-nb15"]().load(folder))
    common.seed()
    data = split(table)
    task = common.task(data)
    nets = {"none": task.baseline, "trades": sage_defenses()["trades"]().fit(task).eval()}
    strength(table, data, nets)
    speed(table, data, nets | {"trees": sage_defenses()["gradient-boosting"]().fit(task)})
    attacks(data, nets["none"])
