import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_builtin.datasets.synthetic import flows


@pytest.mark.parametrize("target", [0.001, 0.01, 0.2])
@pytest.mark.parametrize("values", [2, 7, 10**6])
def test_ties_never_push_a_system_over_its_target(target, values):
    scores = torch.randint(values, (3000,)).double() - 1
    threshold = sb.threshold_for(scores, target)
    for rounding in (0, 1e-6):
        assert (scores + rounding * scores.abs() > threshold).double().mean() <= target
    lower = threshold - 2e-4 * (abs(threshold) + 100)  # past the clearance, and so one score more
    assert ((scores >= lower).sum() + 1) / (len(scores) + 1) > target


def test_the_answer_follows_the_odds_of_all_attacks_together():
    scores = torch.tensor([[0.4, 0.29, 0.31], [0.6, 0.3, 0.1], [0.5, 0.25, 0.25]]).log()
    assert sb.decided(scores, 0, 1e-6).argmax(1).tolist() == [2, 0, 0]
    assert sb.decided(scores, 0, -1.0).argmax(1).tolist() == [2, 1, 1]
    assert sb.decided(torch.zeros(1, 2), 1, 0.0).argmax(1).tolist() == [1]


@pytest.fixture(scope="module", params=["two-class", "many-class"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    suite = {
        "datasets": [{"use": "synthetic", "rows": 5000, "target": request.param}],
        "defenses": ["gradient-boosting", {"use": "certified", "epochs": 3, "ramps": 40}],
        "selectors": ["xgboost"],
        "model": {"epochs": 4, "learning_rate": 0.01},
        "tracks": {
            "transfer": {},
            "evasion": {"false_alarms": 0.05, "max_rows": 150, "queries": 16},
        },
    }
    results = sb.run(suite, out=folder / "out", cache_dir=folder / "cache")
    assert not results.failures
    data = sb.load_dataset("synthetic", rows=5000, target=request.param, cache_dir=folder / "cache")
    return folder / "out", results, data


@pytest.mark.parametrize("system", ["none", "gradient-boosting", "certified", "xgboost"])
def test_a_guard_stands_where_its_system_was_scored(run, system, cli, tmp_path):
    folder, results, data = run
    assert cli("export", folder, "--system", system, "--out", tmp_path / "g").status == 0
    guard, raw = sb.Guard.load(tmp_path / "g"), flows(5000, 0)
    clean, *levels = (r for r in results.records if (r.track, r.system) == ("evasion", system))

    def alarms(rows):
        answers = guard.predict(raw.iloc[rows.source[rows.y == 0].numpy()])
        assert ((answers.prediction != "normal") == (answers.attack_score > clean.threshold)).all()
        return (answers.prediction != "normal").mean()

    assert alarms(data.test) == pytest.approx(clean.false_alarm_rate)
    assert system == "xgboost" or 0.04 < alarms(data.selection) <= 0.05
    assert guard.manifest.format == 2
    assert {record["track"] for record in guard.card.scores} == {"evasion"}
    many = guard.predict(raw[:40])
    one = pd.DataFrame([guard.predict(row) for row in raw[:40].to_dict("records")])
    assert one.prediction.tolist() == many.prediction.tolist()
    np.testing.assert_allclose(one.score, many.score, rtol=1e-4)
    assert ("radius" in many) == (system == "certified" and len(data.classes) == 2)
    for level in levels:
        assert level.certified_detection_rate <= level.detection_rate <= clean.detection_rate


def test_a_radius_holds_at_the_threshold(run, cli, tmp_path):
    folder, results, data = run
    done = cli("export", folder, "--system", "none", "--radius", 0.5, "--out", tmp_path / "g")
    if len(data.classes) > 2:
        assert (done.status, "--no-threshold" in done.err) == (2, True)
        return
    guard, rows = sb.Guard.load(tmp_path / "g"), data.test
    answers = guard.predict(data.frame.iloc[rows.source.numpy()])
    net = sb.train("none", sb.load_dataset("synthetic", rows=5000, model=results.suite["model"]))
    threat = sb.Threat.of(data.space, torch.tensor(answers.radius.to_numpy())[:, None])
    shifted = sb.Shifted(net, 2, 0, guard.manifest.threshold)
    y = torch.tensor((answers.prediction != "normal").to_numpy()).long()
    moved = sb.ascend(shifted, rows.x, sb.margin(y), threat.box(rows.x), 20, threat.eps / 4)
    assert answers.radius.mean() > 0.01
    assert torch.equal(sb.predict(shifted, moved), y)


def test_a_guard_can_keep_its_systems_own_answers(run, cli, tmp_path):
    cli("export", run[0], "--system", "none", "--no-threshold", "--out", tmp_path / "g")
    guard = sb.Guard.load(tmp_path / "g")
    assert (guard.manifest.format, guard.manifest.threshold) == (1, None)
    assert {record["track"] for record in guard.card.scores} == {"transfer"}


def test_the_report_leads_with_the_operating_point(run):
    report = (run[0] / "report.md").read_text()
    assert "against the large sender at 5% false alarms" in report.split("##")[0]
    assert "too few distinct benign rows" not in report
    for name in ("budgets", "false-alarms"):
        assert (run[0] / f"figures/evasion-{name}-synthetic.png").is_file()


def test_a_shifted_or_scaled_detector_scores_the_same(run):
    data = run[2]
    net = sb.train("none", data)
    other = nn.Sequential(net, last := nn.Linear(len(data.classes), len(data.classes)))
    with torch.no_grad():
        last.weight.copy_(torch.eye(len(data.classes)))
        last.bias.copy_(9.0 * (torch.arange(len(data.classes)) > 0))
    first, second = (
        sb.evaluate(d, data, "evasion", max_rows=200, queries=16) for d in (net, other)
    )
    for name in ("detection_rate", "false_alarm_rate"):
        assert getattr(first.records[0], name) == getattr(second.records[0], name)
    assert second.records[0].threshold == pytest.approx(first.records[0].threshold + 9, abs=0.01)


def test_the_threshold_keeps_its_promise_on_new_rows():
    rates = [1 - sb.threshold_for(torch.rand(250), 0.01) for _ in range(2000)]
    assert 0.006 < np.mean(rates) <= 0.01


class Disguised(nn.Module):
    def __init__(self, net, how):
        super().__init__()
        self.net, self.how = net, how

    def forward(self, x):
        odds = self.how(sb.attack_score(self.net(x), 0).float())
        return torch.stack([torch.zeros_like(odds), odds], 1)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    cache, model = tmp_path_factory.mktemp("cache"), {"epochs": 8, "learning_rate": 0.01}
    data = sb.load_dataset("synthetic", rows=4000, model=model, cache_dir=cache)
    net = sb.train("none", data)

    def rates(how):
        found = sb.evaluate(Disguised(net, how), data, "evasion", max_rows=160, queries=128)
        return [record.detection_rate for record in found.records]

    return rates


@pytest.mark.parametrize(
    "how",
    [
        lambda odds: torch.where(odds > 3, torch.inf, -torch.inf),
        lambda odds: (odds + 0.5 * torch.randn_like(odds) > 3).float(),
    ],
    ids=["infinite", "random labels"],
)
def test_hiding_its_scores_earns_a_detector_nothing(scored, how):
    clean, *_, large, unlimited = scored(how)
    assert clean > 0.3
    assert max(large, unlimited) < 0.04


def test_a_cheat_below_a_constant_answer_is_refused(scored):
    with pytest.raises(sb.MethodError, match="other rows in its batch"):
        scored(lambda odds: 100 + odds - odds.mean())


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ({"big": {"bytes": 900}, "tiny": {"bytes": 9}}, "'tiny' allows less `bytes` than 'big'"),
        ({"some": {"packets": 20}}, "`packets` need `bytes`"),
        ({"some": {"packets": 20, "bytes": 900}}, "some `seconds`"),
    ],
)
def test_a_level_that_would_not_mean_what_it_says_is_refused(levels, message):
    with pytest.raises(sb.InputError, match=message):
        sb.load_dataset("synthetic", constraints={"levels": levels})
