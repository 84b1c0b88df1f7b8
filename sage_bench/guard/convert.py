"""A detector as ONNX graphs, checked against the detector itself on raw test rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sage_bench.data.rows import Rows
from sage_bench.engine.job import isolated
from sage_bench.errors import InputError, MethodError
from sage_bench.guard import file
from sage_bench.guard.runtime import Guard
from sage_bench.models.bounds.proof import Proof
from sage_bench.models.detectors import Routed, scores
from sage_bench.models.graph import Graph
from sage_bench.models.operating_point import decided
from sage_bench.threats.threat import Threat

AGREEMENT = 0.9999
MOST_ROWS = 20_000
SINGLE_ROWS = 20


def convert(
    detector: nn.Module, manifest: file.Manifest, frame: pd.DataFrame, test: Rows
) -> tuple[file.Manifest, dict[str, bytes]]:
    """The graphs, and `manifest` with the members and the outcome of the check filled in.

    `frame` holds the raw rows that `test` was encoded from.
    """
    with isolated(0):
        test = test[torch.randperm(len(test))[:MOST_ROWS]]
        rows, x = frame.iloc[test.source.numpy()], test.x
        examples = {
            "x": x[:3].numpy(),
            **manifest.space.raw(rows[:3]),
            "answer": test.y[:3].numpy(),
        }
        detector = detector.cpu().eval()
        parts: list[Any] = [detector]
        if isinstance(detector, Routed):
            manifest = manifest.model_copy(update={"members": detector.names})
            parts = [*detector.members, *[detector.router] * (len(detector.members) > 1)]
        if manifest.max_radius is not None:
            threat = Threat.of(manifest.space, manifest.max_radius).without_range()
            parts.append(_Radius(_at_threshold(detector, manifest), x, threat))
        try:
            graphs = {
                name: _graph(part, examples)
                for name, part in zip(manifest.graphs, parts, strict=True)
            }
            guard = Guard(manifest, graphs)
            answers = guard.predict(rows)["prediction"].to_numpy(object, copy=True)
            alone = [guard.predict(row) for row in rows[:SINGLE_ROWS].to_dict("records")]
        except Exception as error:  # a plugin's code may raise anything when it is traced
            raise _unfit(manifest, " ".join(str(error).split())[:300]) from error
        answers[: len(alone)] = [verdict["prediction"] for verdict in alone]
        first, second = (scores(detector, x) for _ in range(2))
    if manifest.threshold is not None and manifest.benign is not None:
        benign = manifest.classes.index(manifest.benign)
        first, second = (
            decided(s.nan_to_num(), benign, manifest.threshold) for s in (first, second)
        )
    expected, repeated = (np.array(manifest.classes)[s.argmax(1)] for s in (first, second))
    # A row with a gap that training never showed may get no verdict, but no graph may fail.
    asked = ~pd.isna(answers) | ~guard.intake.frame(rows).doubtful
    agreement, random = (answers == expected)[asked].mean(), not torch.equal(first, second)
    # Chance parts a random system from its guard about as often as from itself.
    flips = (expected != repeated).sum()
    least = 1 - (flips + 6 * (flips + 2) ** 0.5) / len(x) if random else AGREEMENT
    if agreement < least:
        raise _unfit(manifest, f"its graph agrees with it on only {agreement:.2%} of the test rows")
    checked = {"random": random, "rows_checked": int(asked.sum()), "agreement": float(agreement)}
    return manifest.model_copy(update={"card": manifest.card.model_copy(update=checked)}), graphs


def _at_threshold(detector: nn.Module, manifest: file.Manifest) -> nn.Module:
    """Of two classes, a net whose highest score is the guard's answer."""
    if manifest.threshold is None:
        return detector
    shift = nn.Linear(2, 2).requires_grad_(False)
    nn.init.eye_(shift.weight)
    shift.bias.copy_(
        torch.tensor([manifest.threshold * (c == manifest.benign) for c in manifest.classes])
    )
    return nn.Sequential(detector, shift).eval()


class _Radius(nn.Module):
    """From rows and their answers to each one's proven radius."""

    def __init__(self, detector: nn.Module, x: Tensor, threat: Threat):
        super().__init__()
        if (proof := Proof.of(detector, x[:2048])) is None:
            raise InputError("--radius: only a net of linear layers and rising maps has a proof.")
        self.proof, self.threat = proof, threat

    def forward(self, x: Tensor, answer: Tensor) -> Tensor:
        return self.proof.radius(x, answer, self.threat)


def _graph(part: Any, examples: dict[str, np.ndarray]) -> bytes:
    graph = Graph(**examples)
    inputs = ["x", "answer"] if isinstance(part, _Radius) else ["x"]
    return graph.finish(result=graph.call(part, *inputs))


def _unfit(manifest: file.Manifest, reason: str) -> MethodError:
    return MethodError(
        f"{manifest.card.system!r} cannot be exported: {reason.rstrip('.')}. A detector or router "
        "that leaves torch, or branches on its rows, needs a `to_onnx` method (docs/guards.md)."
    )
