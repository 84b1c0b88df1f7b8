import pickle

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import sage_bench as sb
from sage_builtin.defenses.forest import Forest
from sage_builtin.defenses.gradient_boosting import GradientBoosting


@pytest.mark.parametrize("classes", [2, 3])
def test_gradient_boosting_gives_xgboosts_probabilities(classes, make_task):
    task = make_task(classes)
    detector = pickle.loads(pickle.dumps(GradientBoosting().fit(task)))
    x, y = task.validation.x, task.validation.y
    peer = XGBClassifier(early_stopping_rounds=10, n_jobs=1)
    peer.fit(task.train.x.numpy(), task.train.y.numpy(), eval_set=[(x.numpy(), y)], verbose=False)
    assert np.allclose(detector(x).softmax(1), peer.predict_proba(x.numpy()), atol=1e-5)
    assert detector(x[:0]).shape == (0, classes)


def test_forest_gives_scikit_learns_votes(make_task):
    task = make_task()
    np.random.seed(0)
    detector = pickle.loads(pickle.dumps(Forest(trees=20).fit(task)))
    np.random.seed(0)
    peer = RandomForestClassifier(20).fit(task.train.x, task.train.y, np.ones(len(task.train)))
    x = task.validation.x
    assert np.allclose((detector(x).exp() - 0.5) / 20, peer.predict_proba(x), atol=1e-5)
    assert torch.equal(sb.predict(detector, x), torch.from_numpy(peer.predict(x)))
    assert detector(x[:0]).shape == (0, 3)


def test_skipping_late_trees_changes_no_answer():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 4)).round(1).astype(np.float32)  # so that rows lie on thresholds
    y = (x + random.normal(size=x.shape) + [0, 0, 2, 0]).argmax(1)
    model = XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1).fit(x[:500], y[:500])
    graph = sb.Graph(x=x)
    trees = sb.TreeEnsemble.from_xgboost(model.get_booster())
    answer = graph.cast(trees.answer_onnx(graph, "x"), np.float32)
    session = sb.open_graph(graph.finish(answer=answer))
    expected = model.predict(x)
    assert len(set(expected)) == 4
    assert np.array_equal(session.run(None, {"x": x})[0], expected)
    assert [session.run(None, {"x": row[None]})[0][0] for row in x] == list(expected)
