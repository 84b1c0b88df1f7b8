import numpy as np
import pytest
import torch

import sage_bench as sb
from sage_builtin.datasets.synthetic import flows
from sage_builtin.defenses.robust_trees.defense import RobustTrees
from sage_builtin.defenses.robust_trees.monotone import BINS, Booster, Corners
from sage_builtin.defenses.robust_trees.union import Scored, thresholds

QUICK = {"rounds": 15, "depth": 5}


def corners(rising, falling):
    return Corners.of(np.float32(rising), np.float32(falling), np.ones(len(rising)))


def margins(booster, x):
    return sb.TreeEnsemble([booster.trees()])(torch.tensor(x).float())[:, 0].numpy()


def test_no_point_of_a_box_scores_less_than_its_corner():
    rng = np.random.default_rng(0)
    benign, attacks = rng.normal(0, 1, (3000, 3)), rng.normal(0.5, 0.6, (3000, 3))
    lo, hi = attacks - np.array([0, 0.1, 0]), attacks + np.array([0.5, 0.1, 0])
    moving = np.array([True, True, False])
    booster = Booster(corners(lo, hi), corners(benign, benign), moving, rounds=20)
    assert max(len(feature.cuts) for feature in booster.features) > BINS / 2

    def at(rising, falling):
        return booster.scores(Corners(np.float32(rising), np.float32(falling), None))

    np.testing.assert_allclose(margins(booster, attacks), at(attacks, attacks), atol=1e-4)
    inside = [margins(booster, rng.uniform(lo, hi)) for _ in range(20)]
    assert (np.min(inside, 0) >= at(lo, hi) - 1e-4).all()
    assert at(lo, hi).mean() > margins(booster, benign).mean() + 0.5


def test_a_narrow_gap_among_many_values_is_found():
    values = np.arange(20_000.0)[:, None]
    benign, attacks = values[:12_345], values[12_345:]
    booster = Booster(corners(attacks, attacks + 9), corners(benign, benign), [True], rounds=3)
    assert margins(booster, benign).max() < 0 < margins(booster, attacks).min()


def test_boxes_that_hold_every_row_leave_a_constant():
    x = np.arange(40.0).reshape(20, 2)
    booster = Booster(corners(x - 99, x + 99), corners(x, x), [True, True], rounds=2)
    assert np.ptp(margins(booster, x)) == 0


def test_members_share_the_false_alarms_and_a_useless_one_is_dropped():
    rng = np.random.default_rng(0)
    benign, attacks = rng.normal(size=(3, 20_000)), rng.normal(size=(3, 2000))
    attacks[0, :1000] += 4
    attacks[1, 1000:] += 4
    cuts = thresholds(
        *(Scored(s, np.full(s.shape[1], 1 / s.shape[1])) for s in (attacks, benign)), 0.01
    )
    assert cuts[2] == np.inf
    assert 0.009 < (benign > cuts[:, None]).any(0).mean() <= 0.0101
    assert cuts[:2] == pytest.approx([2.576, 2.576], abs=0.2)  # half a percent each


def test_a_block_of_benign_ties_is_left_well_below_its_members_threshold():
    rng = np.random.default_rng(0)
    benign, attacks = rng.normal(size=(2, 5000)), rng.normal(size=(2, 1000))
    benign[0], attacks[0] = 0, 8 * (np.arange(1000) < 500)
    attacks[1, 500:] += 3
    scored = (Scored(s, np.full(s.shape[1], 1 / s.shape[1])) for s in (attacks, benign))
    assert 0.5 < thresholds(*scored, 0.01)[0] < 8


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    dataset = {"rows": 4000, "target": "many-class"}
    suite = {
        "datasets": [{"use": "synthetic", **dataset}],
        "defenses": [{"use": "robust-trees", "threat": "small", **QUICK}, "gradient-boosting"],
        "model": {"epochs": 1},
        "tracks": {"evasion": {"max_rows": 300, "queries": 16}},
    }
    results = sb.run(suite, out=folder / "out", cache_dir=folder / "cache")
    assert not results.failures
    return (
        folder / "out",
        results,
        sb.load_dataset("synthetic", cache_dir=folder / "cache", **dataset),
    )


def test_it_is_proven_where_plain_trees_are_evaded_even_past_its_level(run):
    found = {(r.system, r.budget): r for r in run[1].records if hasattr(r, "budget")}
    for level in ("small", "large", "unlimited"):
        robust, plain = found["robust-trees", level], found["gradient-boosting", level]
        assert robust.detection_rate >= robust.certified_detection_rate
        assert robust.certified_detection_rate > plain.certified_detection_rate + 0.03


def test_its_guard_gives_its_scores_and_names_the_attacks(run, cli, tmp_path):
    folder, _, data = run
    assert cli("export", folder, "--system", "robust-trees", "--out", tmp_path / "g").status == 0
    answers = sb.Guard.load(tmp_path / "g").predict(flows(4000, 0).iloc[data.test.source.numpy()])
    scores = sb.scores(sb.train("robust-trees", data, threat="small", **QUICK), data.test.x)
    np.testing.assert_allclose(answers.attack_score, sb.attack_score(scores, 0), atol=1e-3)
    truth = np.array(data.classes)[data.test.y]
    caught = (answers.prediction != "normal") & (truth != "normal")
    assert caught.sum() > 20
    assert (answers.prediction == truth)[caught].mean() > 0.9


@pytest.mark.parametrize("classes", [2, 3])
def test_within_an_epsilon_it_proves_more_than_without(classes, make_task):
    task = make_task(classes)
    x, y = task.validation.x, task.validation.y
    robust, plain = (
        sb.certify(RobustTrees(eps=eps, **QUICK).fit(task), task.threat(0.3).box(x), y).sum()
        for eps in (0.3, 0)
    )
    assert robust > plain


def test_without_a_sender_it_says_that_it_falls_back(make_task):
    task = make_task()
    with pytest.warns(UserWarning, match="trains within eps"):
        detector = RobustTrees(**QUICK).fit(task)
    assert (sb.predict(detector, task.validation.x) == task.validation.y).double().mean() > 0.8
    with pytest.raises(sb.InputError):
        RobustTrees(threat="large").fit(task)
    with pytest.raises(ValueError, match="either `eps` or `threat`"):
        RobustTrees(threat="large", eps=0.1)
