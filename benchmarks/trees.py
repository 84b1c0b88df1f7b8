"""Proofs for boosted trees beside Veritas (Devos et al., ICML 2021) and an exact solver.

Needs `pip install dtai-veritas`.
"""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import veritas
import xgboost

import sage_bench as sb
from benchmarks.common import seed, show, unsw
from benchmarks.exact_trees import Milp
from sage_bench.data.table import label
from sage_bench.models.bounds.trees import EFFORT, TreeProof
from sage_bench.threats.valid import constrained
from sage_builtin.datasets.unsw_nb15 import UnswNb15

T = TypeVar("T")
ROWS = 10_000
SOLVED = 10
"""The rows of each line that the MILP is also given, half of them proven, for `SECONDS` each."""
SECONDS = 2
STEPS = 2_000
"""Of Veritas's search, for one row."""
LINES = {
    "plain": ["epsilon 0.001", "epsilon 0.01", "epsilon 0.03"],
    "hardened": ["small", "large", "unlimited"],
}


def cpu(work: Callable[..., T], *given: Any) -> tuple[float, T]:
    start = time.process_time()
    result = work(*given)
    return time.process_time() - start, result


def boxes(rows: sb.Rows) -> dict[str, sb.Box]:
    folder, space = Path(os.environ["SAGE_BENCH_DATA"]) / "unsw-nb15", unsw().space
    data = constrained(label(UnswNb15(target="two-class").load(folder)))
    regions = sb.regions(data, space, rows.source.numpy(), rows.x)
    assert data.constraints is not None
    found = dict(zip(data.constraints.levels, (r.outer_box() for r in regions), strict=True))
    return found | {f"epsilon {e}": sb.Threat.of(space, e).box(rows.x) for e in (0.001, 0.01, 0.03)}


def grow(kind: str) -> tuple[xgboost.Booster, list[int]]:
    """A hundred trees of depth 6, and the column that each of their features reads.

    The sender leaves plain trees nothing to prove. The hardened ones read each column twice, rise
    in one copy and fall in the other, and learn malicious rows at the edges of their `large` box.
    """
    settings = {"objective": "binary:logistic", "max_depth": 6, "nthread": 1}
    rows = unsw().train[:: 1 + len(unsw().train) // 30_000]
    x, columns = rows.x, [*range(rows.x.shape[1])]
    if kind == "hardened":
        malicious = rows.y != unsw().benign
        x = x.repeat(1, 2)
        x[malicious] = torch.cat(boxes(rows[malicious])["large"], 1)
        settings["monotone_constraints"] = (1,) * len(columns) + (-1,) * len(columns)
        columns *= 2
    return xgboost.train(settings, xgboost.DMatrix(x, rows.y), 100), columns


def negated(model: xgboost.Booster, columns: list[int], intercept: float) -> Any:
    """Veritas looks for the highest output."""
    ensemble = veritas.AddTree(1, veritas.AddTreeType.REGR)
    ensemble.set_base_score(0, -intercept)
    for dump in model.get_dump(dump_format="json"):
        tree = ensemble.add_tree()
        waiting = [(tree.root(), json.loads(dump))]
        while waiting:
            at, node = waiting.pop()
            if "leaf" in node:
                tree.set_leaf_value(at, 0, -node["leaf"])
            else:
                column = columns[int(node["split"][1:])]
                tree.split(at, column, float(np.float32(node["split_condition"])))
                waiting += zip([tree.left(at), tree.right(at)], node["children"], strict=True)
    return ensemble


def peer(ensemble: Any, box: sb.Box, threshold: float) -> tuple[float, np.ndarray]:
    """Its CPU time, but for stating the boxes, and 1, -1 or 0: proven, broken or neither."""
    config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
    config.ignore_state_when_worse_than = -threshold
    config.stop_when_num_solutions_exceeds = 1
    config.focal_eps, config.max_focal_size = 0.2, 1000  # as its own robustness search has them

    def decide(intervals: list[Any]) -> int:
        search = config.get_search(ensemble, intervals)
        for _ in range(STEPS // 10):
            if search.steps(10) != veritas.StopReason.NONE or search.num_solutions():
                return -1 if search.num_solutions() else 1
        return 0

    ends = zip(box.lo.tolist(), box.hi.nextafter(box.hi + 1e30).tolist(), strict=True)
    seconds, verdicts = zip(*(cpu(decide, [*map(veritas.Interval, *e)]) for e in ends), strict=True)
    return sum(seconds), np.array(verdicts)


def main() -> None:
    torch.set_num_threads(1)
    data, lines = unsw(), []
    seed()
    held = data.test + data.selection + data.validation
    rows = held[held.y != data.benign]
    rows = rows[torch.randperm(len(rows))[:ROWS]]
    stated = boxes(rows)
    for kind, names in LINES.items():
        model, columns = grow(kind)
        trees, solver = sb.TreeEnsemble.from_xgboost(model, columns), Milp(model, columns)
        benign = trees(data.validation.x[data.validation.y == data.benign])
        threshold = sb.attack_score(benign, data.benign).quantile(0.99).item()
        ensemble = negated(model, columns, trees.sums[1][0].value.item())
        sb.certify_detection(trees, stated["small"].rows(slice(1)), 0, threshold)  # compiles it
        for name in names:
            box = stated[name]
            seconds, found = cpu(sb.certify_detection, trees, box, data.benign, threshold)
            assert found is not None
            goal = data.benign, threshold, EFFORT
            _, broken = TreeProof(trees).counterexamples(box, rows.x, rows.y, *goal)
            ours = found.numpy() * 1 - broken.numpy()
            theirs_seconds, theirs = peer(ensemble, box, threshold)
            solved = np.concatenate([np.flatnonzero(ours == v)[: SOLVED // 2] for v in (1, -1)])
            edges = ([edge.numpy() for edge in box.rows(row)] for row in solved)
            least = np.array([solver.least(np.ones(1), lo, hi, SECONDS) for lo, hi in edges])
            wrong = ((least - threshold) * ours[solved] < 0).sum()
            lines.append(
                [
                    kind,
                    name,
                    *(f"{(v == 1).sum()}, {(v == 0).sum()}" for v in (ours, theirs)),
                    f"{seconds:.2f}",
                    f"{theirs_seconds:.2f}",
                    f"{theirs_seconds / seconds:.0f}x",
                    f"{(ours * theirs < 0).sum()}, {wrong} of {np.isfinite(least).sum()}",
                ]
            )
            print(lines[-1], flush=True)
    heads = ["Trees", "Box", "Proven, undecided", "Veritas", "CPU s", "Veritas", "Ratio"]
    note = f"{len(rows):,} malicious UNSW-NB15 rows, at 1% false alarms."
    show("Tree proofs", [*heads, "Contradicted by Veritas, the MILP"], lines, note)
