"""The built-in defenses with `threat` in place of `eps`."""

import pytest
import torch

import sage_bench as sb
import sage_bench.testing
from sage_builtin.defenses import sage_defenses
from sage_builtin.defenses.certified import Certified
from sage_builtin.defenses.sender_attack import SenderAttack

NAMES = ["pgd-at", "interpolated-at", "trades", "free-at", "rslad", "rgan", "certified"]
MODEL = {"hidden": [24], "epochs": 10, "batch_size": 64, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def data():
    return sb.load_dataset("synthetic", rows=1500, model=MODEL)


def task_of(data, **model):
    given = data.train, data.validation, data.classes, data.benign, data.space
    return sb.Task(*given, sb.Model(**MODEL | model), constraints=data.constraints)


@pytest.mark.parametrize("name", NAMES)
def test_it_takes_one_threat_and_learns_even_from_unlimited_edits(name, data):
    kind = sage_defenses()[name]
    with pytest.raises(sb.InputError, match="either `eps` or `threat`"):
        kind.parse({"eps": 0.1, "threat": "large"}, name)
    defense = kind.parse({"threat": ["small", "unlimited"], "epochs": 6}, name)
    assert kind.parse(defense.model_dump(mode="json"), name) == defense
    assert defense.proves() is None
    scores = sb.scores(defense.fit(task_of(data)), data.validation.x)
    attack, benign = (sb.attack_score(scores[data.validation.y == k], 0) for k in (1, 0))
    assert (attack[:, None] > benign).float().mean() > 0.65


@pytest.mark.parametrize("settings", [{"threat": "large", "steps": 3}, {"tries": 8}])
def test_a_setting_of_the_other_threat_is_refused(settings):
    with pytest.raises(sb.InputError, match="applies only with"):
        sage_defenses()["pgd-at"].parse(settings, "pgd-at")


def test_the_inner_attack_moves_only_malicious_rows_and_beats_as_many_random_edits(data):
    task = task_of(data)
    net, rows, aim = task.baseline, task.train, sb.cross_entropy(task.train.y)
    worst, region = SenderAttack(task, ["small"], 8), task.threat("small").region(rows.x)
    task.batch = rows
    for epoch in range(6):
        task.epoch.fill_(epoch)
        found = worst(net, rows.x)
    assert region.contains(found).all() and torch.equal(found[rows.y == 0], rows.x[rows.y == 0])
    random = torch.stack([aim(net(region.sample())) for _ in range(6 * 8)]).amax(0)
    assert aim(net(found)).mean() > 1.2 * random.mean()


def test_training_against_the_sender_detects_more_of_its_evasions(data):
    def detected(name, **settings):
        found = sb.evaluate(
            sb.train(name, data, **settings), data, "evasion", queries=32, false_alarms=0.05
        )
        return found.frame().query("budget == 'large'")["detection_rate"].item()

    assert detected("pgd-at", threat="large") > detected("none") + 0.15


def test_certified_proves_outer_boxes_that_an_epsilon_does_not(data):
    task = task_of(data)
    rows = task.validation[task.validation.y == 1]
    box, benign = task.threat("large").region(rows.x).outer_box(), task.validation.y == 0
    nets = [Certified(ramps=100, **given).fit(task) for given in ({"threat": "large"}, {})]
    own, other = (sb.certify(net, box, rows.y).float().mean() for net in nets)
    assert own > other + 0.3
    assert sb.predict(nets[0], task.validation.x[benign]).float().mean() < 0.25


def test_a_defense_that_asks_for_a_level_passes_the_checks():
    sage_bench.testing.check(sage_defenses()["pgd-at"](threat="large"))
