"""The search against a sender, held to trying every edit by formulas that are written apart."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_bench.threats.valid import constrained
from sage_builtin.datasets.sequences import measure
from sage_builtin.defenses.gradient_boosting import GradientBoosting
from sage_builtin.meters.generated import sequences
from sage_builtin.tracks.evasion import account, thresholds
from sage_builtin.tracks.evasion.problem import attempt, prepare
from sage_builtin.tracks.evasion.scoring import score

PACKETS, BYTES, SECONDS = 3, 150, 6
METER = sb.Meter(
    name="seconds",
    moved={"n": "sent_packets", "b": "sent_bytes", "t": "seconds", "mean": "sent_size_mean"},
    fixed={"port": "the service"},
    tcp="port < 0",
    tick=1.0,
)


def measured(n, b, t, port):
    return pd.DataFrame({"n": n, "b": b, "t": t, "mean": b / n, "port": port}, dtype=float)


@pytest.fixture(scope="module")
def flows():
    np.random.seed(0)
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    n, t = random.integers(2, 12, 3000), random.integers(0, 30, 3000)
    frame = measured(n, n * random.integers(30, 90, 3000), t, random.random(3000))
    wave = np.sin(frame["mean"] / 9) + np.sin(frame.t / 4 + frame.n / 3) + 3 * frame.port
    frame["class"] = np.where(wave > 2.2, "normal", "bad")
    level = sb.Budget(
        packets=PACKETS, bytes=BYTES, seconds=SECONDS + 0.01
    )  # packets take a microsecond
    sender = sb.Sender(meter=METER, levels={"some": level})
    table = constrained(label(sb.Table(frame, "class", "normal", constraints=sender)))
    data = split(table)
    model = sb.Model(hidden=[24, 12], epochs=30, batch_size=64, learning_rate=0.01)
    task = sb.Task(data.train, data.validation, data.classes, data.benign, data.space, model)
    return data, task, prepare(table, data, sb.Sample.of(data, data.test), True)


@pytest.mark.parametrize("kind", ["net", "trees"])
def test_it_finds_what_trying_every_edit_finds(flows, kind):
    data, task, prepared = flows
    detector = task.baseline if kind == "net" else GradientBoosting(rounds=30).fit(task)
    point = thresholds.calibrate(detector, thresholds.selection_rows(data, None, "cpu"), 0.05)
    grid = itertools.product(range(PACKETS + 1), range(BYTES + 1), range(SECONDS + 1))
    more = np.array([edit for edit in grid if edit[1] >= 28 * edit[0]]).T
    held = []
    for row in prepared.frame.itertuples():
        rows = measured(row.n + more[0], row.b + more[1], row.t + more[2], row.port)
        scores = sb.scores(detector, torch.from_numpy(data.space.encode(rows)))
        held.append(bool((scores[:, 1] - scores[:, 0] > point.threshold).all()))
    found = attempt(detector, prepared, point, 512)
    clean, attacked = score(detector, prepared, prepared.rows, point, found).records
    assert 0.1 < np.mean(held) < clean["detection_rate"] - 0.2
    assert attacked["detection_rate"] == pytest.approx(np.mean(held), abs=0.005)
    assert attacked["certified_detection_rate"] <= np.mean(held) + 1e-9
    assert attacked["sender"] == 1


def test_edits_anywhere_in_a_sequence_give_the_row_of_the_edited_packets():
    random, count = np.random.default_rng(0), 40
    flow = np.repeat(np.arange(count), 12)
    packets = pd.DataFrame({"flow": flow, "size": random.integers(40, 900, len(flow))})
    packets["time"] = pd.Series(random.exponential(0.1, len(flow))).groupby(flow).cumsum()
    packets["reply"] = (random.random(len(flow)) < 0.5) & (np.arange(len(flow)) % 12 > 0)
    frame = measure(packets).reset_index(drop=True)
    sender = sb.Sender(meter=sequences(list(frame)), ends="both")
    space = sb.Space.fit(frame, list(frame))
    table = sb.Table(frame.assign(y=np.arange(count) % 2), "y", constraints=sender, packets=packets)
    x = torch.from_numpy(space.encode(frame))
    region = sb.regions(constrained(label(table)), space, np.arange(count), x)[2]
    point = region.repair(region.low.lerp(region.high, torch.rand_like(region.low) ** 2))

    edited = []
    for number, own in packets.groupby("flow"):
        edits = dict(zip(region.names, point[:, number].tolist(), strict=True))
        own, added = own.assign(gap=own.time.diff().fillna(0), order=np.arange(12.0)), []
        for side, rows in (("sent", own.index[~own.reply]), ("reply", own.index[own.reply])):
            own.loc[rows, "size"] += int(edits["padding", side, 0]) // len(rows)
            own.loc[own.loc[rows, "size"].idxmax(), "size"] += int(edits["largest", side, 0])
        own.loc[own.index[~own.reply][int(edits["waits_at", "sent", 0])], "gap"] += edits[
            "wait", "sent", 0
        ]
        for side, burst in itertools.product(("sent", "reply"), range(3)):
            at = own.index[own.reply == (side == "reply")][int(edits["place", side, burst])]
            for _ in range(int(edits["packets", side, burst])):
                size = 40 + edits["payload", side, burst]
                added.append(own.loc[at].to_dict() | {"size": size, "order": own.order[at] - 0.5})
                own.loc[at, "gap"] = edits["gap", side, burst]
        whole = pd.concat([pd.DataFrame(added), own]).sort_values("order", kind="stable")
        edited.append(whole.assign(time=whole.gap.cumsum()))
    truth, ours = measure(pd.concat(edited)).reset_index(drop=True), region.frame(frame, point)
    assert (ours.sent_packets > frame.sent_packets).mean() > 0.8
    pd.testing.assert_frame_equal(ours, truth, rtol=1e-6, atol=1e-7)
    assert region.outer_box().contains(torch.from_numpy(space.encode(truth))).all()
    assert "before own packet" in account.words(region, point)[0]


def test_an_edit_is_said_in_words(flows):
    region = flows[2].problem.region(0, [0])
    point = region.start.clone()
    for name, amount in {"packets": 2, "payload": 24, "gap": 0.04, "wait": 2}.items():
        point[region.names.index((name, "sent", 0))] = amount
    assert account.words(region, point) == [
        "2 packets of 52 bytes after the flow, 40 ms apart; a wait of 2 s"
    ]
    assert region.spent(point)[:, 0].tolist() == pytest.approx([2, 104, 2.08])


def test_an_edit_beyond_its_budget_is_never_scored(flows):
    prepared, detector = flows[2], nn.Linear(flows[0].space.width, 2)
    point = thresholds.OperatingPoint(0.0, [], 100)
    found, names = attempt(detector, prepared, point, 16), prepared.problem.exact[0].names
    found.points[0, names.index(("packets", "sent", 0)), 0] = PACKETS
    found.points[0, names.index(("payload", "sent", 0)), 0] = 100
    with pytest.raises(sb.MethodError, match="the budget"):
        score(detector, prepared, prepared.rows, point, found)
