"""The rows that the track attacks, in raw units, and the search of one system over them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.tracks.evasion.search import ValidSearch
from sage_builtin.tracks.evasion.thresholds import DRAWS, OperatingPoint

DONORS = 4096
MAIN = "large"


@dataclass(frozen=True)
class Flows:
    """The scored rows. Of the malicious ones, duplicates are searched once."""

    rows: sb.Sample
    malicious: Tensor
    """Which of `rows` are."""
    frame: pd.DataFrame
    """The malicious rows as they were read."""
    kinds: np.ndarray
    """The finest attack class of each."""
    first_copy: Tensor
    """For each malicious row, its place among the rows of `problem`."""
    problem: sb.Problem
    donors: Tensor
    """The `traits` of some benign training rows."""
    levels: list[str]

    @property
    def main(self) -> int:
        """The level that ranks systems: `large`, or else the last but one."""
        return self.levels.index(MAIN) if MAIN in self.levels else max(len(self.levels) - 2, 0)


@dataclass(frozen=True)
class Attempts:
    """For each level and distinct row: the point, `(levels, numbers, n)`, and its stage.

    Where a row does not pass, its point is the one that came nearest.
    """

    points: Tensor
    stage: Tensor
    stages: list[str]
    queries: int


def prepare(data: sb.Labelled, split: sb.Split, rows: sb.Sample, required: bool) -> Flows | str:
    """The flows, or else why there are none. That is an error if the track is `required`."""
    benign, table = data.benign, data.table
    if benign is None:
        lack = "it has no benign class to pass as. Name one with `benign`."
    elif table.constraints is None:
        lack = "no `constraints` say which flow meter wrote it, or what a sender controls."
    elif not _regions(data, split, rows[:1]):
        lack = "none of the columns that a sender controls is a feature."
    elif benign not in split.selection.y:
        lack = "it has too few distinct benign rows to set a threshold on."
    elif not (malicious := rows.y != benign)[: rows.held_out].any():
        lack = "none of its test rows is malicious."
    else:
        frame = table.frame.iloc[rows.source[malicious].cpu().numpy()].reset_index(drop=True)
        kinds = frame[table.attack_type or table.label].astype(object).fillna("unknown").map(str)
        assert data.constraints
        known = [*data.features, *(leaf.args[0] for leaf in data.constraints.leaves)]
        copies = pd.factorize(pd.util.hash_pandas_object(frame[known], index=False))[0]
        distinct = rows[malicious][torch.from_numpy(np.unique(copies, return_index=True)[1])]
        regions = _regions(data, split, distinct)
        threat = sb.ThreatSettings().threat(split, 0, rows.x.device)
        threat = replace(
            threat, target=benign, train=split.train[:: 1 + len(split.train) // 20_000].to("cpu")
        )
        threats = [threat.within(region, level) for level, region in enumerate(regions)]
        normal = split.train[split.train.y == benign] or split.train
        donors = _regions(data, split, normal[torch.randint(len(normal), (DONORS,))])[0]
        return Flows(
            rows,
            malicious,
            frame,
            kinds.to_numpy(),
            torch.from_numpy(copies),
            sb.Problem(distinct.x, distinct.y, threats, exact=regions),
            donors.traits(donors.start),
            list(table.constraints.levels),
        )
    if required:
        raise sb.InputError(f"the evasion track cannot run: {lack}")
    return lack


def _regions(data: sb.Labelled, split: sb.Split, rows: sb.Rows) -> list[sb.RawRegion]:
    return sb.regions(data, split.space, rows.source.cpu().numpy(), rows.x)


def attempt(
    detector: nn.Module,
    flows: Flows | str,
    point: OperatingPoint | None,
    queries: int,
    earlier: Sequence[Attempts | None] = (),
    added: Mapping[str, Any] | None = None,
) -> Attempts | None:
    """Search at the operating point, or without one against the detector's own answers.

    The points of `earlier` attempts are tried first.
    """
    if isinstance(flows, str):
        return None
    own = ValidSearch.of(queries, flows.donors, [other.points for other in earlier if other])

    def stages(search: sb.Search) -> Iterator[tuple[str, sb.Attack]]:
        yield own.stage, own
        yield from (added or {}).items()

    problem = replace(flows.problem, threshold=point.threshold if point else None)
    search = sb.run_search(detector, problem, stages, DRAWS, flows.rows.x)
    points = torch.stack(search.raw).where(search.error.cpu()[:, None] > 0, own.nearest)
    return Attempts(points, search.stage.cpu(), search.stages, own.asked)


def evaded(
    detector: nn.Module,
    rows: sb.Sample,
    flows: Flows | str,
    point: OperatingPoint | None,
    queries: int,
) -> sb.Sample:
    """`rows`, with the malicious ones as a search at the main level leaves them."""
    if isinstance(flows, str):
        return rows
    problem, upto = flows.problem, slice(flows.main + 1)
    problem = replace(problem, threats=problem.threats[upto], exact=problem.exact[upto])
    flows = replace(flows, problem=problem)
    found, x, region = (
        attempt(detector, flows, point, queries),
        rows.x.clone(),
        flows.problem.region(-1),
    )
    assert found
    x[flows.malicious] = region.encode(region.values(found.points[-1]))[
        flows.first_copy.to(x.device)
    ]
    return replace(rows, x=x)
