import numpy as np
import pandas as pd
import pytest
import torch

import sage_bench as sb
from sage_bench.threats.constraints.checker import faults, shares
from sage_bench.threats.constraints.compiled import CompiledConstraints, within
from sage_bench.threats.constraints.feasible import FeasibleSet

STATED = sb.Constraints(
    levels=["some", "all"],
    controlled={
        "packets": sb.Control(grow=True, budget=[2]),
        "bytes": sb.Control(grow=True, budget=["20%"]),
        "ttl": sb.Control(when='proto == "tcp"'),
    },
    derived={"mean": "bytes / packets"},
    relations=["bytes >= 40 * packets", "lost <= packets"],
    ranges={"ttl": (1, 255)},
    types={"mean": "real"},
)
REAL = pd.DataFrame(
    {
        "packets": [10.0, 10, 10],
        "bytes": [440.0, 100, np.nan],
        "mean": [44.0, 10, np.nan],
        "ttl": [64.0, 64, 64],
        "lost": [0.0, 0, 0],
        "proto": ["tcp", "udp", "tcp"],
    }
)


@pytest.mark.parametrize(
    ("row", "changes", "level", "broken"),
    [
        (0, {"packets": 12, "bytes": 528, "ttl": 1}, 0, []),
        (0, {"bytes": 530, "mean": 53}, 0, ["bytes is in its budget"]),
        (0, {"bytes": 530, "mean": 53}, 1, []),
        (0, {"bytes": 430, "mean": 43}, 1, ["bytes is in its budget"]),
        (0, {"bytes": 450}, 0, ["mean is derived"]),
        (0, {"mean": 45}, 0, ["mean is derived"]),
        (0, {"ttl": 2.4}, 0, ["ttl keeps its type"]),
        (0, {"ttl": 256}, 1, ["ttl is in its budget", "1 <= ttl <= 255"]),
        (0, {"packets": 12, "mean": 440 / 12}, 0, ["bytes >= 40 * packets"]),
        (0, {"lost": 1, "proto": "udp"}, 1, ["lost is frozen", "proto is frozen"]),
        (1, {"packets": 12, "mean": 100 / 12}, 0, []),
        (1, {"ttl": 63}, 1, ["ttl is in its budget"]),
        (2, {"packets": 11}, 0, []),
        (2, {"bytes": 1}, 1, ["bytes keeps its type", "bytes is in its budget"]),
    ],
)
def test_the_checker_names_what_a_row_breaks(row, changes, level, broken):
    real = REAL.iloc[[row]]
    found = faults(CompiledConstraints.of(STATED, REAL), real, real.assign(**changes), level).iloc[
        0
    ]
    assert list(found.index[found]) == broken


def test_shares_count_the_rows_that_have_the_cells():
    found = {s["relation"]: s for s in shares(STATED, CompiledConstraints.of(STATED, REAL), REAL)}
    assert found["bytes >= 40 * packets"] | {"relation": 0} == {
        "relation": 0,
        "rows": 2,
        "share": 0.5,
    }
    assert found["mean == bytes / packets"]["share"] == 1


def test_what_cannot_be_recomputed_freezes_its_inputs():
    assert list(within(STATED, REAL.drop(columns="packets")).controlled) == ["ttl"]
    assert len(within(STATED, REAL.drop(columns="mean")).controlled) == 3


def test_projection_solves_an_equality_among_controlled_features():
    frame = pd.DataFrame(np.random.uniform(1, 2, (200, 2)), columns=["a", "b"]).eval("c = a + b")
    stated = sb.Constraints(
        controlled=dict.fromkeys("abc", sb.Control()),
        relations=["c == a + b"],
        ranges=dict.fromkeys("abc", (-99, 99)),
    )
    rules, space = CompiledConstraints.of(stated, frame), sb.Space.fit(frame, list(frame))
    region = FeasibleSet.of(rules, space, frame, torch.from_numpy(space.encode(frame)))
    point = region.project(region.start + torch.randn_like(region.start))
    assert region.meets(region.values(point)).all()
    assert (point != region.start).all()
    torch.testing.assert_close(point[2], point[0] + point[1], rtol=1e-9, atol=1e-9)
