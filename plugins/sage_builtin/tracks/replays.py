"""Scoring a system, and the Oracle, on rows that were attacked beforehand."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

import sage_bench as sb


@dataclass
class Replay(sb.Finding):
    answers: list[np.ndarray] = field(default_factory=list)
    """The system's answers to each set, from which the Oracle picks."""


def replay(
    detector: nn.Module, attack: str, eps: list[float], sets: list[sb.Sample], check: None = None
) -> Replay:
    """`check` stands for a step that has to succeed first."""
    found = Replay()
    for epsilon, rows in zip(eps, sets, strict=True):
        if isinstance(detector, sb.Routed):
            scores = _score_routed(detector, rows)
        else:
            answers = sb.predict(detector, rows.x).cpu().numpy()
            found.answers.append(answers.astype(np.int16))
            scores = rows.scores(answers)
        found.records.append({"attack": attack, "eps": epsilon} | scores)
    return found


def answered(
    detector: nn.Module,
    rows: sb.Sample,
    attack: str,
    eps: list[float],
    sets: list[sb.Rows],
    check: None = None,
) -> sb.Finding:
    """The rows behind `replay`'s records."""
    found = sb.Finding()
    for epsilon, moved in zip(eps, sets, strict=True):
        condition = {"attack": attack, "eps": epsilon}
        found.attacked.append(
            sb.Attacked.of(condition, rows, moved.x, sb.predict(detector, moved.x))
        )
    return found


def idle(rows: sb.Rows, eps: list[float], sets: list[sb.Rows]) -> str:
    """Says at which epsilons an attack moved no row, if at any."""
    still = [f"{e:g}" for e, moved in zip(eps, sets, strict=True) if torch.equal(moved.x, rows.x)]
    return f"moved no row at epsilon {', '.join(still)}" if still else ""


def require_moved(rows: sb.Rows, eps: list[float], sets: list[sb.Rows]) -> None:
    if fault := idle(rows, eps, sets):
        raise sb.MethodError(f"The attack {fault}, so it tests no defense.")


def oracle(members: list[Replay], sets: list[sb.Sample]) -> sb.Finding:
    """Right whenever a member is; otherwise it answers as the set's best member does."""
    found = sb.Finding()
    for i, rows in enumerate(sets):
        y = rows.y.cpu().numpy()
        best = max(members, key=lambda member: member.records[i]["macro_f1"])
        saved = np.any([member.answers[i] == y for member in members], axis=0)
        found.records.append(best.records[i] | rows.scores(np.where(saved, y, best.answers[i])))
    return found


@torch.no_grad()
def _score_routed(detector: sb.Routed, rows: sb.Sample) -> dict[str, Any]:
    """Pooled scores, with the paper's Eq. 5 and each member's share. Both are means over draws."""
    asked = [sb.scores(member, rows.x) for member in detector.members]
    members, classes = len(asked), rows.classes
    own = torch.stack([scores.log_softmax(1).argmax(1) for scores in asked], 1)
    draws, drawn = [], []
    for _ in range(getattr(detector.router, "draws", 1)):
        weights = sb.scores(detector.weights, rows.x)
        route = weights.argmax(1)
        if weights.count_nonzero() == len(weights):  # one member a row, so nothing to mix
            answers = own.gather(1, route[:, None])[:, 0]
        else:
            answers = sb.Routed.mix(weights, lambda member, on: asked[member][on]).argmax(1)
        drawn.append(answers.cpu().numpy().astype(np.int16))
        cells = ((route * classes + rows.y) * classes + answers)[: rows.held_out].cpu().numpy()
        routed = np.bincount(cells, minlength=members * classes**2).reshape(-1, classes, classes)
        shares = routed.sum((1, 2)) / rows.held_out
        eq5 = sum(s * sb.macro_f1(m) for s, m in zip(shares, routed, strict=True) if s)
        draws.append(rows.scores(drawn[-1], rates=False) | {"eq5": eq5, "routes": shares})
    mean = {key: np.mean([draw[key] for draw in draws], axis=0).tolist() for key in draws[0]}
    routes = {name: s for name, s in zip(detector.names, mean["routes"], strict=True) if s}
    fields = {"rows": rows.held_out, "eq5": min(1.0, mean["eq5"]), "routes": routes}
    return (draws[0] if len(draws) == 1 else mean) | fields | rows.rates(np.stack(drawn))
