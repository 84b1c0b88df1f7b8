"""`competence` beside SAGE and DESlib's selectors, on UNSW-NB15 with the paper's portfolio.

The first table is a run's own records. Its steps share the cache with `suites/paper.toml`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import validate_data
from torch import Tensor, nn

import sage_bench as sb
from benchmarks import common
from sage_bench.engine.runner import Run
from sage_bench.evaluation import metrics
from sage_bench.evaluation.selection import SelectorRows

EPS = [0.01, 0.1, 0.2, 0.3]
PEER_ROWS = 500
SUITE = {
    "extend": "paper",
    "selectors": [
        {"use": "xgboost", "name": "sage", "strategy": "eoal", "budget": 0.5},
        "best-static",
        "competence",
        {"use": "competence", "name": "competence, replay 0.8", "replay": 0.8},
        {"use": "competence", "name": "competence, replay 1", "replay": 1.0},
    ],
    "tracks": {"transfer": {}, "worst-case": {"eps": EPS}},
    "report": {},
}
Answer = Callable[[Tensor], Tensor]


class Member(ClassifierMixin, BaseEstimator):
    """A trained net as DESlib wants it."""

    def __init__(self, net: nn.Module, classes: int):
        self.net, self.classes, self.classes_ = net, classes, np.arange(classes)

    def fit(self, x: np.ndarray, y: np.ndarray) -> "Member":
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return sb.scores(self.net, torch.as_tensor(x, dtype=torch.float32)).softmax(1).numpy()

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.predict_proba(x).argmax(1)


def peers(examples: SelectorRows) -> dict[str, Answer]:
    """DESlib's defaults, fitted on all the attacked rows that selectors learn from."""
    from deslib.base import BaseDS
    from deslib.dcs import OLA
    from deslib.des import KNORAE, KNORAU, METADES

    BaseDS._validate_data = validate_data  # DESlib 0.3.7 expects an older scikit-learn
    pool = [Member(net, examples.outcomes.classes) for net in examples.outcomes.members.values()]
    kinds = {"OLA": OLA, "KNORA-U": KNORAU, "KNORA-E": KNORAE, "META-DES": METADES}

    def answer(model: Any, x: Tensor) -> Tensor:
        return torch.from_numpy(model.predict(x.numpy()))

    return {
        name: partial(answer, kind(pool, n_jobs=1).fit(examples.x.numpy(), examples.y.numpy()))
        for name, kind in kinds.items()
    }


def points(values: Any) -> str:
    return f"{100 * np.mean(values):.1f}"


def tracks(run: Run) -> None:
    records = run.execute().records

    def mean(system: str, track: str, score: str, eps: list[float]) -> str:
        own = [r for r in records if (r.system, r.track) == (system, track) and r.eps in eps]
        return points([getattr(r, score) for r in own]) if own else "-"

    rows = [
        [
            system,
            mean(system, "transfer", "macro_f1", [0]),
            mean(system, "transfer", "macro_f1", EPS),
            *(mean(system, "worst-case", "balanced_accuracy", [eps]) for eps in EPS),
        ]
        for system in ["none", *(entry.name for entry in run.suite.selectors), "oracle"]
    ]
    columns = ["System", "Clean", "Transfer", *(f"Worst at {eps}" for eps in EPS)]
    note = "Macro-F1, then balanced accuracy under the battery; seed 0."
    common.show("Selectors on both tracks", columns, rows, note)


def against_deslib(run: Run) -> None:
    """The battery would take DESlib hours, so all systems meet the same attacks on the members."""
    builder, value, track = (
        run.plan.builders[0],
        run.execution.value,
        run.suite.tracks["transfer"].track,
    )
    examples: SelectorRows = value(builder.choice(run.suite.selectors[0])[0])
    outcomes, test = examples.outcomes, builder.rows(["test"])
    common.seed()
    sample = torch.randperm(len(value(test)))[:PEER_ROWS]
    x, y = value(test).x[sample], value(test).y[sample]
    epsilons = track.model_dump()["test_eps"]
    replayed = [
        value(builder.attacked(a, e, test)).x[sample] for a in builder.attacks for e in epsilons
    ]
    threat, loss = outcomes.threat, sb.margin(y)
    aimed = [sb.ascend(m, x, loss, threat, 20, threat.eps / 8) for m in outcomes.members.values()]
    steps = builder.systems
    ours = {e.name: partial(sb.predict, value(steps[e.name])) for e in run.suite.selectors[:3]}

    rows = []
    for name, answer in (ours | peers(examples)).items():
        seconds, answers = common.timed(partial(answer, torch.cat(replayed)), repeats=1)
        scores = [
            metrics.macro_f1(metrics.confusion(y, a, outcomes.classes))
            for a in answers.split(len(y))
        ]
        held = (answer(torch.cat([x, *aimed])).view(-1, len(y)) == y).all(0).float()
        recalls = [held[y == k].mean() for k in y.unique()]
        rows.append([name, points(scores), points(recalls), f"{1e6 * seconds / len(answers):.1f}"])
    columns = ["System", "Transfer", f"Members attacked at {threat.eps}", "Microseconds a row"]
    common.show("Against DESlib", columns, rows, f"{len(y)} test rows; scores as above.")


def main() -> None:
    run = Run(SUITE, datasets=["unsw-nb15"], seeds=[0])
    tracks(run)
    against_deslib(run)
