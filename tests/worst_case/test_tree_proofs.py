"""Proofs and counterexamples for trees, against every cell of their grid and against a MILP."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from torch import nn
from xgboost import DMatrix, train

import sage_bench as sb
from benchmarks.exact_trees import Milp
from sage_bench.models.bounds.raw_trees import tree_proof
from sage_builtin.defenses.forest import Forest
from sage_builtin.defenses.gradient_boosting import GradientBoosting
from sage_builtin.selectors.routers import Fixed
from sage_builtin.tracks.worst_case.track import run_battery

GRID = torch.cartesian_prod(*[torch.arange(13) / 2] * 4)
"""A point of every cell into which trees that were grown on its whole points cut the space."""
WHOLE = GRID[(GRID % 1 == 0).all(1)]
KINDS = ["two classes", "three classes", "columns twice", "maximum", "forest"]


def boosted(x, y, rounds=25):
    many = {"objective": "multi:softprob", "num_class": 3} if y.max() > 1 else {}
    settings = {"objective": "binary:logistic", "max_depth": 4, "nthread": 1} | many
    return train(settings, DMatrix(x, y), rounds)


def grown(kind):
    random = np.random.default_rng(0)
    x = WHOLE.numpy()[random.integers(len(WHOLE), size=600)]
    y = (np.sin(x[:, :3] + x[:, 1:] / 2) + 0.4 * random.normal(size=(600, 3))).argmax(1)
    if kind == "forest":
        return sb.TreeEnsemble.from_sklearn(RandomForestClassifier(10, random_state=0).fit(x, y), 3)
    if kind == "columns twice":
        model = boosted(x[:, [3, 0, 1, 0, 2]] - [0, 0, 0, 1, 0] * (y[:, None] > 0), y > 0)
        return sb.TreeEnsemble.from_xgboost(model, [3, 0, 1, 0, 2])
    if kind == "maximum":
        halves = [sb.TreeEnsemble.from_xgboost(boosted(x[k::2], y[k::2], 8)) for k in range(2)]
        return sb.TreeEnsemble.maximum(halves, [-0.5, 0.2], benign=0)
    return sb.TreeEnsemble.from_xgboost(boosted(x, y > 0 if kind == "two classes" else y))


@pytest.fixture(scope="module", params=KINDS)
def trees(request):
    return grown(request.param)


@pytest.fixture(scope="module")
def boxes():
    """Rows, boxes around them whose edges lie on thresholds, and the grid's points in each."""
    torch.manual_seed(0)
    x = WHOLE[torch.randint(len(WHOLE), (400,))]
    below, above = torch.randint(3, (2, 400, 4)) * (torch.rand(2, 400, 4) < 0.5)
    box = sb.Box((x - below).clamp(min=0), (x + above).clamp(max=6))
    return x, box, torch.stack([box.rows(row).contains(GRID) for row in range(400)])


def test_detection_is_proven_just_where_it_holds(trees, boxes):
    x, box, inside = boxes
    scores = sb.attack_score(trees(GRID), 0)
    least = torch.stack([scores[own].min() for own in inside])
    for threshold in least.sort().values[[100, 200, 300]].tolist():  # each ties with some rows
        proven = sb.certify_detection(trees, box, 0, threshold)
        assert not proven[least <= threshold].any()
        assert proven[least > threshold + 1e-3].all()
        points, found = tree_proof(trees).counterexamples(box, x, least.long() * 0, 0, threshold)
        assert found[least < threshold - 1e-3].all()
        assert box.contains(points).all()
        assert (sb.attack_score(trees(points[found]), 0) < threshold + 1e-5).all()


def test_an_answer_is_proven_or_broken(trees, boxes):
    x, box, inside = boxes
    y, scores = sb.predict(trees, x), trees(GRID)
    robust = ((scores.argmax(1) == y[:, None]) | ~inside).all(1)
    tied = ((scores.topk(2).values.diff()[:, 0] > -1e-3) & inside).any(1)
    assert 40 < robust.sum() < 360
    assert torch.equal(sb.certify(trees, box, y), robust & ~tied)
    points, found = tree_proof(trees).counterexamples(box, x, y)
    assert torch.equal(found, ~robust)
    assert torch.equal(sb.predict(trees, box.clamp(points)) == y, robust)


def test_a_ball_is_decided_by_its_own_distance(boxes):
    trees, x = grown("two classes"), boxes[0] + 0.5  # XGBoost's cells run from one number up
    ball, y = replace(sb.Threat.around(x, 0.8), norm="l2").region(x), sb.predict(trees, x)
    meets = (x[:, None] - x[:, None].clamp(WHOLE, WHOLE + 1)).norm(dim=2) <= 0.8
    robust = ((sb.predict(trees, WHOLE) == y[:, None]) | ~meets).all(1)
    assert sb.certify(trees, ball.outer_box(), y).sum() < robust.sum()
    assert torch.equal(sb.certify(trees, ball, y), robust)
    points, _ = tree_proof(trees).counterexamples(ball, x, y)
    assert ball.contains(points).all()
    assert torch.equal(sb.predict(trees, points) == y, robust)


def test_a_row_that_runs_out_of_effort_is_not_proven(boxes):
    trees, (x, box, _) = grown("two classes"), boxes
    y = sb.predict(trees, x)
    hurried, whole = tree_proof(trees).answers(box, y, effort=0), sb.certify(trees, box, y)
    assert (hurried <= whole).all()
    assert hurried.sum() < whole.sum()


def test_the_least_margin_is_the_milps(world):
    x, y = world.data.train.x + 0.3 * torch.rand_like(world.data.train.x), world.data.train.y
    model = boosted(x.numpy(), y.numpy(), 12)
    trees, box = sb.TreeEnsemble.from_xgboost(model), sb.Box(x[:8] - 0.5, x[:8] + 0.5)
    for row in range(8):
        least = Milp(model).least(np.ones(1), box.lo[row].numpy(), box.hi[row].numpy(), 60)
        assert sb.certify_detection(trees, box.rows([row]), 0, least - 1e-3)
        assert not sb.certify_detection(trees, box.rows([row]), 0, least)


@pytest.mark.parametrize("defense", [GradientBoosting(rounds=20), Forest(trees=9, leaf_rows=3)])
def test_the_battery_meets_the_proof(make_world, defense):
    world = make_world(3)
    task, train = copy.copy(world.task), world.task.train
    task.train = replace(train, x=train.x + 0.3 * torch.randn_like(train.x))
    records = world.score(defense.fit(task))[1:]
    assert records[-1]["broken"]["trees"] > 0
    for record in records:  # a tie of votes is never proven, though it may keep the answer
        assert 0 < record["certified_accuracy"] == pytest.approx(record["accuracy"], abs=0.005)


def test_the_trees_inside_a_selector_are_attacked_and_proven(world):
    trees = GradientBoosting(rounds=20).fit(world.task)
    alone = run_battery(trees, world.problem, world.battery)
    routed = sb.Routed(Fixed(1, 2), {"unbounded": nn.Sequential(trees, nn.GELU()), "trees": trees})
    search = run_battery(routed, world.problem, world.battery)
    assert torch.equal(search.error, alone.error)
    assert torch.equal(search.proven, alone.proven)


def test_no_order_of_summing_breaks_a_proof():
    """In float32, each 1 is lost when it is added to 2**24."""
    leaves = [sb.Tree.leaf(value) for value in [2.0**24, *[1.0] * 8, -(2.0**24)]]
    trees, x = sb.TreeEnsemble([[sb.Tree.leaf(0.0)], leaves]), torch.zeros(1, 1)
    assert trees(x).tolist() == [[0, 8]]
    assert not sb.certify_detection(trees, sb.Box(x, x), 0, 1.0)
    assert sb.certify_detection(trees, sb.Box(x, x), 0, -100.0)


def test_its_graph_gives_its_scores(trees):
    graph = sb.Graph(x=GRID.numpy())
    session = sb.open_graph(graph.finish(scores=graph.call(trees, "x")))
    assert np.allclose(session.run(None, {"x": GRID.numpy()})[0], trees(GRID), atol=1e-4)


def test_trees_that_could_run_otherwise_than_they_show_get_no_proof(boxes):
    honest, (x, box, _) = grown("two classes"), boxes

    class Heir(sb.TreeEnsemble):
        def forward(self, x):
            return -super().forward(x)

    hooked, replaced, shallow, leaky, lying = (copy.deepcopy(honest) for _ in range(5))
    hooked.register_forward_hook(lambda module, rows, scores: -scores)
    replaced.forward = lambda x: -honest(x)
    shallow.nodes.height[shallow.nodes.roots[-1]] = 1
    leaky.nodes.threshold[0] = 0
    lying.nodes = type("Nodes", (type(honest.nodes),), {"sums": lambda *_: 0})(*honest.nodes)
    for cheat in Heir(honest.sums), hooked, replaced, shallow, leaky, lying:
        assert sb.certify_detection(cheat, box, 0, 0.0) is None
        assert sb.certify(cheat, box, sb.predict(honest, x)) is None


def test_what_is_no_tree_is_refused():
    one, none = np.ones(1, int), np.zeros(1, int)
    loop = sb.Tree(none, none, none, none, none, np.ones((1, 1)), one)
    for sums in [[loop]], [[loop._replace(left=5 * one)]], [[sb.Tree.leaf(np.nan)]], [[]], []:
        with pytest.raises(sb.MethodError, match="tree ensemble needs"):
            sb.TreeEnsemble(sums)
    with pytest.raises(sb.MethodError, match="a class for each output"):
        sb.TreeEnsemble([[sb.Tree.leaf(0.0)]] * 2, classes=[0, 2])
    with pytest.raises(sb.MethodError, match="read 4 columns"):
        grown("two classes")(GRID[:, :3])
