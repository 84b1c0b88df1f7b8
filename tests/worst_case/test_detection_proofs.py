"""No edit of a sender, and no attack, takes a proven row's attack score down to the threshold."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from xgboost import XGBClassifier

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_bench.evaluation import stages
from sage_bench.threats.valid import constrained
from sage_builtin.attacks.search.branch_and_bound import BranchAndBound
from sage_builtin.datasets.synthetic import Synthetic
from sage_builtin.defenses.forest import Forest
from sage_builtin.defenses.gradient_boosting import GradientBoosting
from sage_builtin.defenses.own_model.defense import OwnModel
from sage_builtin.defenses.own_model.running import Running
from sage_builtin.selectors.random_choice import Lottery
from sage_builtin.selectors.routers import Fixed


def adopted(data, parts, inputs, y, path, **settings):
    """A user's XGBoost model, and the detector that the harness makes of its file."""
    model = XGBClassifier(n_estimators=15, max_depth=4, n_jobs=1, enable_categorical=True)
    model.set_params(**settings).fit(inputs, y).save_model(path)
    own = OwnModel(path=path, classes=parts.classes, missing=settings.get("missing", "nan"))
    return model, stages.adopt(own, data, parts, sb.Model(), "cpu")


@pytest.fixture(scope="module")
def flows(tmp_path_factory):
    np.random.seed(0)
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("flows")
    data = constrained(label(Synthetic(rows=2000, target="many-class").load(folder)))
    parts = split(data)
    model = sb.Model(hidden=[12, 8], epochs=10, batch_size=64, learning_rate=0.01)
    task = sb.Task(parts.train, parts.validation, parts.classes, parts.benign, parts.space, model)
    known = data.table.frame.iloc[parts.train.source][data.features]
    known = known.astype({c.name: "category" for c in parts.space.categories})
    systems = {
        "net": (net := task.baseline),
        "probabilities": nn.Sequential(net, nn.Softmax(1)),
        "boosted": (trees := GradientBoosting(rounds=15).fit(task)),
        "forest": Forest(trees=10).fit(task),
        "mixture": sb.Routed(lambda x: x[:, :2].sigmoid() + 0.1, {"net": net, "trees": trees}),
        "lottery": sb.Routed(Lottery(2, 1), {"net": net, "trees": trees}),
        "own": adopted(data, parts, known, parts.train.y, folder / "model.json")[1],
    }
    rows = parts.test[parts.test.y != parts.benign]
    regions = sb.regions(data, parts.space, rows.source.numpy(), rows.x)
    return SimpleNamespace(systems=systems, x=rows.x, regions=regions)


def score(detector, x):
    return sb.attack_score(sb.scores(detector, x), 0)


@pytest.mark.parametrize(
    "name", ["net", "probabilities", "boosted", "forest", "mixture", "lottery", "own"]
)
def test_nothing_in_the_box_breaks_a_proven_row(flows, name):
    torch.manual_seed(0)
    detector, total = flows.systems[name], 0
    for region in flows.regions:
        box = region.outer_box()
        points = [region.sample() for _ in range(8)] + [box.sample() for _ in range(8)]
        points += [torch.where(torch.rand_like(flows.x) < 0.5, *box) for _ in range(30)]
        point = points[0]
        for _ in range(6):  # the corner that the net's gradient leads to
            gradient = sb.slope(flows.systems["net"], point, lambda z: z[:, 0] - z[:, 1:].amax(1))
            points.append(point := torch.where(gradient.gradient > 0, box.hi, box.lo))
        least = score(detector, torch.cat(points)).view(len(points), -1).amin(0)
        for threshold in least.sort().values[[5, len(least) // 2]].tolist():
            proven = sb.certify_detection(detector, box, 0, threshold)
            assert not proven[least <= threshold].any()
            total += proven.sum()
    assert total > 10


def test_linear_bounds_prove_what_intervals_cannot():
    """The net adds a number and takes it away again."""
    first, last = nn.Linear(1, 2), nn.Linear(2, 2)
    first.weight.data, first.bias.data = torch.ones(2, 1), torch.tensor([1.0, 0])
    last.weight.data, last.bias.data = torch.tensor([[0.0, 0], [1, -1]]), torch.zeros(2)
    net, box = nn.Sequential(first, nn.ReLU(), last), sb.Box(torch.ones(2, 1), torch.ones(2, 1))
    box.hi[:, 0] = torch.tensor([100, 1e9])  # at which float32 loses the 1
    assert score(net, box.hi).tolist() == [1, 0]
    assert sb.certify_detection(net, box, 0, 0.9).tolist() == [True, False]
    assert sb.certify_detection(net, box, 0, 1.0).tolist() == [False, False]


def test_a_selector_is_proven_where_each_member_that_it_reaches_is(flows):
    box, members = flows.regions[0].outer_box(), {k: flows.systems[k] for k in ("net", "boosted")}
    net, trees = (sb.certify_detection(member, box, 0, 1.0) for member in members.values())
    assert (trees & ~net).any()
    assert torch.equal(sb.certify_detection(flows.systems["lottery"], box, 0, 1.0), net & trees)
    members["unbounded"] = nn.Sequential(members["net"], nn.GELU())
    assert torch.equal(sb.certify_detection(sb.Routed(Fixed(1, 3), members), box, 0, 1.0), trees)
    assert sb.certify_detection(sb.Routed(Lottery(3, 1), members), box, 0, 1e9) is None


def test_a_router_is_held_to_the_reach_that_it_states(flows):
    router = Fixed(0, 2)
    router.reach = [1]
    with pytest.raises(sb.MethodError, match="outside its `reach`"):
        sb.Routed(router, {k: flows.systems[k] for k in ("net", "boosted")})(flows.x)


@pytest.mark.parametrize("part", ["", "detector", "detector.ensemble"])
def test_a_hook_on_any_part_of_a_users_model_ends_its_proof(flows, part):
    detector = flows.systems["own"]
    with detector.get_submodule(part).register_forward_hook(lambda module, rows, scores: -scores):
        assert sb.certify_detection(detector, flows.regions[0].outer_box(), 0, 0.0) is None


def test_attack_scores_are_finite_and_do_not_saturate():
    scores = torch.tensor([[0, 500, -torch.inf], [0, 501, 0], [-torch.inf, torch.inf, 0]])
    assert sb.attack_score(scores, 0)[:2].tolist() == [500, 501]
    assert sb.attack_score(scores, 0).isfinite().all()


@pytest.mark.parametrize("kind", ["categories", "dummies", "codes", "0 is missing"])
def test_a_users_trees_are_proven_for_the_raw_rows_behind_a_box(kind, tmp_path):
    """XGBoost itself scores them. Their small steps are lost beside `huge`'s largest values."""
    random, rows = np.random.default_rng(0), 1500
    np.random.seed(0)

    def drawn():
        return pd.DataFrame(
            {
                "huge": np.where(random.random(rows) < 0.2, 1e10, random.integers(9, size=rows)),
                "gappy": np.where(random.random(rows) < 0.2, np.nan, random.random(rows).round(1)),
                "count": random.integers(6, size=rows).astype(float),
                "word": random.choice(["a", "b", *"cdefghijkl"], rows, p=[0.49] * 2 + [0.002] * 10),
            }
        )

    def inputs(frame):
        frame = frame.astype({"word": pd.CategoricalDtype([*"abcdefghijkl"])})
        if kind == "codes":
            return frame.drop(columns="word").astype({"count": pd.CategoricalDtype(range(6))})
        return frame if kind == "categories" else pd.get_dummies(frame)

    frame = drawn()
    signs = (frame.huge % 9 > 4) * 1 + frame.gappy.fillna(0.9) + frame["count"] % 2
    y = (signs + (frame.word > "a") + 2 * (frame.word > "g") + random.random(rows) > 2.4) * 1
    table = frame.assign(noise=random.random(rows), label=np.array(["normal", "bad"])[y])
    parts = split(data := label(sb.Table(table, "label", "normal")))
    settings = {"missing": 0} if kind == "0 is missing" else {}
    model, detector = adopted(data, parts, inputs(frame), y, tmp_path / "model.json", **settings)
    # Each box is the least that holds two raw rows, which differ in about one column.
    other = frame.where(random.random(frame.shape) < 0.75, drawn())
    ends = [torch.from_numpy(parts.space.encode(f.assign(noise=0.0))) for f in (frame, other)]
    box = sb.Box(torch.minimum(*ends), torch.maximum(*ends))
    scores = [torch.tensor(model.predict(inputs(f), output_margin=True)) for f in (frame, other)]
    scores += [score(detector, box.sample()) for _ in range(10)]
    least = torch.stack(scores).amin(0)
    for threshold in -2.0, 0.0, 2.0:
        proven = sb.certify_detection(detector, box, 0, threshold)
        assert not proven[least <= threshold].any()
        assert proven.sum() > 0.3 * (least > threshold).sum()
    raw = parts.space.raw(other.assign(noise=0.0))
    graph = sb.Graph(**raw)
    exported = Running(graph.finish(scores=graph.call(detector, "x")))
    assert np.allclose(exported(**raw)[:, 1], scores[1], atol=1e-4)
    x = parts.test.x
    ball = sb.Threat.of(parts.space, 0.4).box(x)
    answers = sb.predict(detector, x)
    proven = sb.certify(detector, ball, answers)
    attacked = BranchAndBound().perturb(detector, x, answers, sb.Threat.of(parts.space, 0.4))
    robust = sb.predict(detector, attacked) == answers
    assert robust[proven].all()
    assert 0.6 * robust.sum() < proven.sum() < len(x)
