"""The evasion track beside ART's masked PGD and beside twenty times its own effort; and CaFA."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier

import sage_bench as sb
from benchmarks import common
from sage_bench.data.split import Split, split
from sage_bench.data.table import Labelled, label
from sage_bench.evaluation import selection, stages
from sage_bench.threats.constraints.checker import faults
from sage_bench.threats.valid import constrained
from sage_builtin.attacks import sage_attacks
from sage_builtin.datasets import sage_datasets
from sage_builtin.defenses import sage_defenses
from sage_builtin.selectors import sage_selectors
from sage_builtin.tracks import costs
from sage_builtin.tracks.evasion.merit import Merit
from sage_builtin.tracks.evasion.problem import Attempts, Flows, attempt, prepare
from sage_builtin.tracks.evasion.track import Evasion, score

QUERIES = Evasion().queries
Detectors = dict[str, torch.nn.Module]


def rates(detector: torch.nn.Module, flows: Flows, attempts: Attempts | None) -> np.ndarray:
    """The % of malicious rows that pass, unchanged and at each level, as the track scores them."""
    records = score(detector, flows, attempts, False).records
    return np.array([100 - 100 * record["detection_rate"] for record in records])


def art_pgd(detector: torch.nn.Module, flows: Flows) -> Attempts:
    """ART's targeted PGD on the controlled columns, repaired by our projection.

    Each row is given its own box, exactly, and keeps its best of all levels so far and two starts.
    """
    space, problem = flows.widest.space, flows.problem
    model = PyTorchClassifier(detector, torch.nn.CrossEntropyLoss(), (space.width,), 2)
    columns = [space.columns.index(name) for name in flows.widest.rules.controlled]
    scale = torch.tensor([[space.numbers[i].scale] for i in columns], dtype=torch.float64)
    mask = np.isin(np.arange(space.width), columns).astype(np.float32)
    guide = Merit(sb.System(detector, problem.x[:512], 1, problem.benign), problem.x[:512])
    real, found = flows.frame.iloc[np.unique(flows.first_copy, return_index=True)[1]], []
    for level in range(len(flows.widest.rules.levels)):
        region = problem.region(level)
        tries = [found[-1] if found else region.start]
        middle, half = (region.low + region.high) / 2, (region.high - region.low) / 2
        for centre, reach in ((middle, half), (region.start, half + (middle - region.start).abs())):
            x, eps = region.x.clone(), torch.full_like(region.x, 1e-12)
            x[:, columns] += ((centre - region.start) / scale).T.float()
            eps[:, columns] += (reach / scale).T.float()
            sizes = {"eps": eps.numpy(), "eps_step": eps.numpy() / 20, "batch_size": len(x)}
            attack = ProjectedGradientDescent(model, targeted=True, verbose=False, **sizes)
            given = attack.generate(x.numpy(), np.full(len(x), flows.rows.benign), mask=mask)
            moved = (torch.from_numpy(given) - region.x)[:, columns].T * scale
            point = region.project(region.start + moved, rounds=5)
            broken = faults(flows.widest.rules, real, region.frame(real, point), level).any(axis=1)
            tries.append(torch.where(torch.tensor(broken.to_numpy()), region.start, point))
        points = torch.stack(tries, 1)
        found.append(points[:, guide.at(region, points).argmax(0), torch.arange(len(real))])
    return Attempts(
        torch.stack(found), torch.zeros(len(found), len(real), dtype=torch.long), ["clean"], 0
    )


def clocked(work):
    common.seed()
    start = time.process_time()
    return work(), time.process_time() - start


def strength(table: Labelled, data: Split, nets: Detectors) -> None:
    flows = prepare(table, data, stages.sample(data, ["test"], 2000, "cpu"), True)
    assert isinstance(flows, Flows)
    rows, earlier = [], {1: [], 20: []}
    for name, net in nets.items():
        searches = {"ART's masked PGD, repaired": partial(art_pgd, net, flows)}
        for effort, first in earlier.items():
            searches[effort] = partial(attempt, net, flows, effort * QUERIES, first)
        for how, search in searches.items():
            found, seconds = clocked(search)
            earlier.get(how, []).append(found)
            shares = (f"{rate:.1f}" for rate in rates(net, flows, found))
            title = f"the track, effort x{how}" if how in earlier else how
            rows.append([name, title, *shares, f"{seconds:.1f}"])
    common.show(
        "Valid evasions on UNSW-NB15",
        ["System", "Search", "unchanged", *flows.widest.rules.levels, "CPU s"],
        rows,
        f"The % of {len(flows.frame):,} malicious test rows that pass as benign.",
    )


def speed(table: Labelled, data: Split, members: Detectors) -> None:
    rules = sb.ThreatSettings()
    seen = stages.attack(
        sage_attacks()["pgd"](),
        members["none"],
        sb.Sample.of(data, data.selection),
        data,
        0.1,
        rules,
    )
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
    flows = prepare(table, data, sb.Sample.of(data, unseen[unseen.y != data.benign][:5000]), True)
    assert isinstance(flows, Flows)
    rows, done = [], []
    for name, system in (members | routed).items():
        first = done[: len(members) if name in routed else 1]
        found, searching = clocked(partial(attempt, system, flows, QUERIES, first))
        scoring = clocked(partial(rates, system, flows, found))[1]
        done.append(found)
        rows.append([name, f"{searching + scoring:.1f}", f"{found.queries / 5000:.0f}"])
    note = "All three levels. The selectors choose among the three detectors above them."
    common.show("Time for 5,000 malicious rows", ["System", "CPU s", "Queries a row"], rows, note)


def attacks(data: Split, net: torch.nn.Module) -> None:
    rules = sb.ThreatSettings()
    test = sb.Sample.of(data, data.test)
    rows, cafa = [], sage_attacks()["cafa"]
    for name, method in {
        "cafa, constraints = 0": cafa(constraints=0),
        "cafa, retries = 0": cafa(retries=0),
        "cafa": cafa(),
        "capgd": sage_attacks()["capgd"](),
    }.items():
        given = (method, net, test, data, 0.1, rules)
        moved, seconds = clocked(partial(stages.attack, *given))
        finding = costs.of(method, name, net, test, [0.1], [moved], data, rules)
        cost = finding.details[f"cost of {name}"]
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
    table = constrained(label(sage_datasets()["unsw-nb15"]().load(folder)))
    common.seed()
    data = split(table)
    task = common.task(data)
    nets = {"none": task.baseline, "trades": sage_defenses()["trades"]().fit(task).eval()}
    strength(table, data, nets)
    speed(table, data, nets | {"trees": sage_defenses()["gradient-boosting"]().fit(task)})
    attacks(data, nets["none"])
