"""The evasion search: its strength and time, a detector that has learnt its edits, and CaFA."""

import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import sage_bench as sb
from benchmarks import common
from sage_bench.data.split import Split, split
from sage_bench.data.table import Labelled, label
from sage_bench.evaluation import selection, stages
from sage_bench.threats.valid import constrained
from sage_builtin.attacks import sage_attacks
from sage_builtin.datasets import sage_datasets
from sage_builtin.datasets.sequences import measure
from sage_builtin.defenses import sage_defenses
from sage_builtin.meters.generated import sequences
from sage_builtin.selectors import sage_selectors
from sage_builtin.tracks import costs
from sage_builtin.tracks.evasion import thresholds
from sage_builtin.tracks.evasion.problem import Flows, attempt, evaded, prepare
from sage_builtin.tracks.evasion.scoring import Judge
from sage_builtin.tracks.evasion.track import Evasion

DATASETS = ("unsw-nb15", "ton-iot", "cic-ids2017", "luflow", "westermo")
QUERIES, TARGET = Evasion().queries, Evasion().false_alarms
ROUNDS = 4
FOLDER = Path(os.environ.get("SAGE_BENCH_DATA", ""))


def clocked(work):
    common.seed()
    start = time.process_time()
    return work(), time.process_time() - start


def calibrated(detector: nn.Module, data: Split) -> thresholds.OperatingPoint:
    return thresholds.calibrate(detector, thresholds.selection_rows(data, None, "cpu"), TARGET)


def malicious(table: Labelled, data: Split, rows: sb.Rows, count: int) -> Flows:
    common.seed()
    rows = rows[rows.y != data.benign]
    chosen = rows[torch.randperm(len(rows))[:count]]
    return prepare(table, data, sb.Sample.of(data, chosen, blocks=False), True)


@torch.no_grad()
def detection(detector: nn.Module, data: Split, flows: Flows, effort: int = 1) -> np.ndarray:
    """The % of the rows that are detected, unchanged and at each level."""
    point = calibrated(detector, data)
    found = attempt(detector, flows, point, effort * QUERIES)
    judge = Judge(detector, flows, sb.Sample.of(data, data.test[:500], blocks=False))
    scores = [judge.clean, *(outcome.scores for outcome in judge.outcomes(found))]
    return np.array(
        [100 * (judge.answers(s, point.threshold) != data.benign).mean() for s in scores]
    )


def systems(table: Labelled, data: Split) -> dict[str, nn.Module]:
    """A net, trees, and a selector between them that has learnt from their evasions."""
    task = common.task(data)
    found = {"net": task.baseline, "trees": sage_defenses()["gradient-boosting"]().fit(task)}
    rows = thresholds.selection_rows(data, False, "cpu")
    flows, members, sets = prepare(table, data, rows, True), {}, [rows]
    for name, member in found.items():
        members[name] = thresholds.shifted(member, rows, point := calibrated(member, data))
        sets.append(evaded(member, rows, flows, point, QUERIES // 4))
    given = members, task.baseline, data, 0.1, sb.ThreatSettings(), False
    examples = selection.tabulate(sets, rows, *given)
    choice = selection.choose(examples, None, 1)
    return found | {"selector": selection.select(sage_selectors()["xgboost"](), examples, choice)}


def strength_and_time() -> None:
    lines = []
    for name in DATASETS:
        table = stages.load(sage_datasets()[name](), str(FOLDER / name))
        common.seed()
        data = split(table, max_rows=100_000)
        unseen = data.test + data.validation + data.selection
        few, many = malicious(table, data, data.test, 500), malicious(table, data, unseen, 5000)
        for system, detector in systems(table, data).items():
            # A selector's search is five times as long already.
            efforts = (1, 4 if system == "selector" else 20)
            usual, more = (detection(detector, data, few, effort) for effort in efforts)
            rates, timed = (f"{rate:.1f}" for rate in usual), ""
            if system != "selector":
                search = partial(attempt, detector, many, calibrated(detector, data), QUERIES)
                timed = f"{clocked(search)[1]:.1f} ({len(many.frame):,} rows)"
            lines.append([name, system, *rates, f"{(usual - more).max():.1f}", timed])
    common.show(
        "The search against a sender",
        ["Data", "System", "unchanged", *few.levels, "Most gained by more effort", "CPU s"],
        lines,
        "The % of up to 500 malicious test rows that are detected at 1% false alarms, and the time "
        "for all levels. More effort is 20 times as much, and for selectors 4 times.",
    )


def wedjat() -> sb.Table:
    """Its TLS flows of up to 60 packets with payload both ways, as sage-bench measures them."""
    folder = FOLDER / "packets" / "wedjat"
    flows, packets = (pd.read_parquet(folder / f"wedjat_{n}.parquet") for n in ("flows", "packets"))
    sides = packets[packets.payload_bytes > 0].groupby("flow").direction.nunique()
    short = packets.groupby("flow").size() <= 60
    flows = flows[(flows.proto == 6) & (flows.dst_port == 443)].set_index("flow")
    flows = flows[(sides.reindex(flows.index) == 2) & short.reindex(flows.index)]
    packets = packets[packets.flow.isin(flows.index)]
    packets = pd.DataFrame(
        {
            "flow": flows.index.get_indexer(packets.flow),
            "time": packets.time_us / 1e6,
            "size": packets.payload_bytes.astype(int) + 40,
            "reply": packets.direction == 1,
        }
    )
    frame = measure(packets).reset_index(drop=True)
    sender = sb.Sender(meter=sequences(list(frame)))
    frame["label"] = pd.Categorical(flows.label.astype(str))
    return sb.Table(frame, "label", "benign", constraints=sender, packets=packets)


def recognised() -> None:
    """Trees learn from the evasions of a search that knows only rows, round after round.

    What they gain by knowing that family of edits shows against a sender who edits anywhere.
    """
    anywhere = constrained(label(table := wedjat()))
    by_row = constrained(label(replace(table, packets=None)))
    common.seed()
    data = split(by_row)
    task, lines = common.task(data), []
    sources = sb.Sample.of(data, data.train[torch.randperm(len(data.train))[:3000]], blocks=False)
    taught = prepare(by_row, data, sources, True)
    tests = [malicious(known, data, data.test, 500) for known in (by_row, anywhere)]
    for rounds in range(ROUNDS + 1):
        trees = sage_defenses()["gradient-boosting"]().fit(task)
        if rounds in (0, ROUNDS):
            rates = [detection(trees, data, flows) for flows in tests]
            for level in (2, 3):
                ours, theirs = (rate[level] for rate in rates)
                lines.append([rounds, taught.levels[level - 1], f"{ours:.1f}", f"{theirs:.1f}"])
        found = evaded(trees, sources, taught, calibrated(trees, data), QUERIES)
        task = replace(
            task, train=task.train + sb.Rows(found.x, found.y, found.source)[found.y != data.benign]
        )
    common.show(
        "A detector that has learnt our usual edits",
        ["Rounds of learning", "Level", "Edits that follow from the row", "Edits anywhere"],
        lines,
        "The % of 500 malicious Wedjat flows that boosted trees detect at 1% false alarms.",
    )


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
    torch.set_num_threads(1)
    strength_and_time()
    recognised()
    common.seed()
    data = split(stages.load(sage_datasets()["unsw-nb15"](), str(FOLDER / "unsw-nb15")))
    attacks(data, common.task(data).baseline)
