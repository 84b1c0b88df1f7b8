"""From a finished search to records."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

import sage_bench as sb
from sage_builtin.tracks.worst_case.battery import Battery
from sage_builtin.tracks.worst_case.flags import flags


@torch.no_grad()
def finding(search: sb.Search, rows: sb.Sample, battery: Battery) -> sb.Finding:
    """The clean record, then the worst case at each epsilon."""
    system, y, tested = search.system, rows.y.cpu().numpy(), slice(rows.held_out)

    def answers(points: Tensor, known: Tensor) -> np.ndarray:
        return (system.answers(points) if system.random else known[None]).cpu().numpy()

    held, stage, points = answers(search.x, search.clean_answer), np.zeros_like(y), search.x
    shared = {"flags": flags(search, rows.confusion(held), battery)}
    found = sb.Finding([{"attack": sb.CLEAN, "eps": 0.0} | rows.scores(held) | shared])
    found.attacked.append(sb.Attacked.of(found.records[0], rows, points, held))
    for level, threat in enumerate(search.threats):
        drawn = answers(search.points[level], search.answer[level])
        # Where fresh draws happen to favour a class, the attacker keeps its earlier points.
        harms = (rows.confusion(drawn).diagonal() <= rows.confusion(held).diagonal())[y]
        held = np.where(harms, drawn, held)
        stage = np.where(harms, search.stage[level].cpu().numpy(), stage)
        points = search.points[level].where(points.new_tensor(harms).bool()[:, None], points)
        broken = np.bincount(stage[tested], (held != y).mean(0)[tested], len(search.stages))
        plain, balanced = (
            None
            if search.proven is None
            else float(np.average(search.proven[level].cpu(), weights=w))
            for w in rows.weights()
        )
        record = {"attack": sb.WORST, "eps": threat.eps} | rows.scores(held) | shared
        record |= {"certified_accuracy": plain, "certified_balanced_accuracy": balanced}
        record["broken"] = dict(zip(search.stages, map(round, broken.tolist()), strict=True))
        found.records.append(record | {"battery": battery.battery, "norm": threat.norm})
        found.attacked.append(sb.Attacked.of(record, rows, points, held))
    return found


@torch.no_grad()
def with_evasions(found: sb.Finding, evasions: sb.Search, rows: sb.Sample) -> None:
    """Give the attacked records the detection rate that a search towards benign leaves."""
    for record, points in zip(found.records[1:], evasions.points, strict=True):
        rates = rows.rates(answers := evasions.system.answers(points).cpu().numpy())
        if rates["detection_rate"] < record["detection_rate"]:
            record.update({key: rates[key] for key in rates if key.startswith("detection_rate")})
        condition = record | {"attack": "towards benign"}
        found.attacked.append(sb.Attacked.of(condition, rows, points, answers))
