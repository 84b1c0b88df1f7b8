"""`task.threat("large")`: the regions that a defense gets are those that the track judges by."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_bench.evaluation import stages
from sage_bench.plugins.registry import Registry
from sage_bench.threats.valid import constrained
from sage_builtin.datasets.synthetic import Synthetic

MODEL = sb.Model(hidden=[8], epochs=1, batch_size=200, min_steps=0)
STATED = sb.Constraints(controlled={"duration": sb.Control(budget=[0.5, 1])})


class Spy(sb.Defense):
    def fit(self, task):
        net = task.new_model()
        net.task = task
        return net


def task_of(data, parts):
    return stages.train(parts, MODEL, "cpu", Spy(), table=lambda: data).task


@pytest.fixture(scope="module", params=["sender", "stated"])
def hard(request):
    """Encoded rows hide the packets and tiny durations, and some are alike across the classes."""
    table = Synthetic(rows=600).load(None)
    twins = table.frame[:80].assign(src_packets=lambda rows: rows["src_packets"] + 3)
    twins.loc[:40, "label"] = np.where(twins["label"][:41] == "normal", "attack", "normal")
    frame = pd.concat([table.frame, twins], ignore_index=True)
    frame["duration"] = frame["duration"].where(frame["host_flows"] > 12, 1e7)
    frame["rate"] = (frame["src_packets"] + frame["dst_packets"]) / frame["duration"]
    frame["src_mean"] = frame["src_bytes"] / frame["src_packets"]
    table = replace(table, frame=frame, drop=dict.fromkeys(["src_packets", "rate", "src_mean"], ""))
    data = constrained(
        label(table if request.param == "sender" else replace(table, constraints=STATED))
    )
    np.random.seed(0)
    return data, split(data)


def true_box(data, parts, rows, level):
    box = sb.regions(data, parts.space, rows.source.numpy(), rows.x)[level].outer_box()
    return [edge.where((rows.y != data.benign)[:, None], rows.x) for edge in box]


def test_a_batch_gets_its_own_rows_boxes_and_benign_rows_stay(hard):
    task = task_of(*hard)
    train, seen = task.train, []

    def check(rows, x, level=1):
        box = task.threat(task.levels[level]).region(x).outer_box()
        assert all(map(torch.equal, box, true_box(*hard, rows, level)))
        seen.append(len(x))

    for rows in (train, task.validation, train[37:300:2], train[train.y != task.benign]):
        check(rows, rows.x)
    check(train, train.x.clone(), -1)
    task.fit(task.new_model(), lambda net, x, y: check(task.batch, x) or sb.plain_loss(net, x, y))
    assert sum(seen[5:]) == len(train) + len(task.validation)


def test_samples_steps_and_attacks_keep_to_the_true_box(hard):
    task = task_of(*hard)
    rows, threat, net = task.train, task.threat(task.levels[1]), task.baseline
    region, box = threat.region(rows.x), sb.Box(*true_box(*hard, rows, 1))
    pgd = Registry().methods["attacks"]["pgd"].cls(steps=3)
    for moved in (
        region.sample(),
        region.step(rows.x, torch.ones_like(rows.x), 100),
        sb.ascend(net, rows.x, sb.margin(rows.y), region, 3, threat.eps),
        sb.ascend(net, rows.x, sb.margin(rows.y), threat, 3, threat.eps),
        sb.attack(pgd, net, rows.x, rows.y, threat),
    ):
        assert box.contains(moved).all() and region.contains(moved).all()
        assert (moved != rows.x).any()
    some = torch.tensor([5, 2, 2, 90])
    assert torch.equal(region.rows(some).outer_box().hi, box.hi[some])


def test_other_rows_are_decoded_and_a_task_holds_none_of_them(hard):
    data, parts = hard
    task, test = task_of(data, parts), parts.test
    threat = task.threat(task.levels[1])
    mixed = threat.region(torch.cat([test.x, task.validation.x])).outer_box().hi
    decoding = replace(threat, known=None)
    assert torch.equal(mixed[: len(test)], decoding.region(test.x).outer_box().hi)
    assert (mixed[: len(test)] > test.x).any(1).all()
    assert {*task.read().frame.index} == {*(task.train + task.validation).source.tolist()}


def test_only_a_defense_that_asks_for_a_level_reads_the_table(tmp_path, monkeypatch):
    class Asks(sb.Defense):
        level: str | float

        def fit(self, task):
            task.threat(self.level)
            return task.baseline

    data, read = sb.load_dataset("synthetic", rows=300, cache_dir=tmp_path), []
    sb.train("none", data)
    loads = pickle.loads
    monkeypatch.setattr(pickle, "loads", lambda *a, **k: read.append(loads(*a, **k)) or read[-1])
    for level, expected in (0.1, 0), ("large", 1):
        assert isinstance(sb.train(Asks(level=level), data), nn.Module)
        assert sum(isinstance(value, sb.Labelled) for value in read) == expected


@pytest.mark.parametrize(
    ("constraints", "message"), [("auto", "Did you mean 'large'"), ("none", "needs a sender")]
)
def test_a_wrong_level_is_refused_before_any_training(constraints, message, tmp_path, monkeypatch):
    class Declares(Spy):
        def levels(self):
            return ["larg"]

    monkeypatch.setattr(sb.Task, "fit", lambda *_, **__: pytest.fail("it trained"))
    data = sb.load_dataset("synthetic", rows=300, constraints=constraints, cache_dir=tmp_path)
    with pytest.raises(sb.InputError, match=message):
        sb.train(Declares, data)
    suite = {**data.suite, "defenses": [Declares], "tracks": {"evasion": {}}}
    with pytest.raises(sb.InputError, match=message):
        sb.run(suite, out=tmp_path / "run", cache_dir=tmp_path)


def test_whole_ticks_never_pass_a_limit_that_is_just_under_one():
    data = constrained(label(Synthetic(rows=200).load(None)))
    parts = split(data)
    region = sb.regions(data, parts.space, parts.train.source.numpy(), parts.train.x)[2]
    waits = torch.tensor([edit.name == "wait" for edit in region.names])[:, None]
    region = replace(region, high=region.high.where(~waits, 0.7977379999999998))
    assert (region.project(region.high.where(waits, region.start)) <= region.high).all()
