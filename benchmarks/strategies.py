"""Time and memory of each strategy when it labels half of a pool of a million rows."""

import copy
import resource
import sys
from functools import partial

import torch
from torch import Tensor, nn

import sage_bench as sb
from benchmarks import common
from sage_bench.evaluation.outcomes import spend
from sage_builtin.strategies import sage_strategies

MEMBERS = 11
ATTACKS = 9


def pool(size: int) -> tuple[Tensor, sb.Outcomes]:
    """Real flows pushed to random corners of their boxes, and jolted copies of the paper's net."""
    data = common.unsw()
    task = common.task(data, epochs=2)
    threat, members = task.threat(0.1), dict[str, nn.Module]()
    for k in range(MEMBERS):
        members[str(k)] = copy.deepcopy(task.baseline)
        for weights in members[str(k)].parameters():
            weights.data += 0.05 * torch.randn_like(weights)
    origin = torch.randint(len(data.train), (size,))
    x = data.train.x[origin]
    for rows in x.split(50_000):
        rows[:] = threat.project(rows + torch.randn_like(rows).sign(), rows)
    answers = torch.stack([sb.predict(member, x) for member in members.values()], 1)
    attack, classes = torch.arange(size) % ATTACKS, len(data.classes)
    return x, sb.Outcomes(
        members, answers, attack, origin, data.train, classes, task.baseline, threat
    )


def main(size: int = 1_000_000) -> None:
    small, large = pool(size // 10), pool(size)
    rows = []
    for name, kind in sage_strategies().items():
        spend(kind(), *small, 2)  # imports its libraries
        tenth, whole = (
            common.timed(partial(spend, kind(), x, outcomes, len(x) // 2))[0]
            for x, outcomes in (small, large)
        )
        rows.append((name, f"{tenth:.2f}", f"{whole:.1f}", f"{whole / tenth:.1f}x"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    common.show(
        "Strategies at a budget of 50%",
        ["Strategy", f"{size // 10:,} rows, s", f"{size:,} rows, s", "Growth"],
        rows,
        "Targets: 300 s, 15x and 4 GB. The process, pools included, peaked at "
        f"{peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024):.1f} GB.",
    )
