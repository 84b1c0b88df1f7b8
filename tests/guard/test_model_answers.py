"""A user's model is scored on its own answers, or refused."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper
from sklearn.svm import SVC
from torch import nn

import sage_bench as sb

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
COLUMNS = ["a", "b"]


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    attack = random.random(1500) < 0.5
    a, b = (random.normal(shift * attack, 1) for shift in (2, -1))
    a[attack & (random.random(1500) < 0.5)] = 0
    kind = np.where(attack, "threat", "normal")
    return pd.DataFrame({"Flow ID": np.arange(1500), "a": a, "b": b, "class": kind})


def exported(net, path, shape=(2,)):
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(net, torch.ones(1, *shape), path, dynamo=False, **axes)
    return path


def test_leaves_that_are_vectors_are_refused(adopt, trained, make_flows, tmp_path):
    flows, path = make_flows(), tmp_path / "model.json"
    trained(path, flows[["size"]], flows["class"], multi_strategy="multi_output_tree")
    with pytest.raises(sb.InputError, match="leaves are vectors"):
        adopt(flows, path=path)


def test_a_number_that_stood_for_a_gap_has_to_be_stated(adopt, trained, rows, tmp_path):
    model = trained(path := tmp_path / "model.json", rows[COLUMNS], rows["class"], missing=0)
    with pytest.raises(sb.InputError, match="missing=0"):
        adopt(rows, path=path)
    test, answers, *_ = adopt(rows, path=path, missing=0)
    assert list(answers == "threat") == list(model.predict(test[COLUMNS]))
    model = trained(path, rows[COLUMNS], rows["class"])
    test, answers, *_ = adopt(rows, path=path)
    assert list(answers == "threat") == list(model.predict(test[COLUMNS]))


def test_trees_that_are_read_wrongly_are_refused(adopt, trained, rows, tmp_path, monkeypatch):
    trained(path := tmp_path / "model.json", rows[COLUMNS], rows["class"])
    monkeypatch.setattr("sage_bench.models.trees.tree._intercepts", lambda model: [1.0])
    with pytest.raises(sb.InputError, match="differ from XGBoost's own scores"):
        adopt(rows, path=path)


def test_a_two_class_svc_is_not_inverted(adopt, rows, tmp_path):
    """Its scores lead for the class that it does not answer."""
    svc = SVC(kernel="rbf", gamma=0.5).fit(rows[COLUMNS].to_numpy(), rows["class"] == "threat")
    node = helper.make_node(
        "SVMClassifier",
        ["x"],
        ["label", "scores"],
        domain="ai.onnx.ml",
        classlabels_ints=[0, 1],
        kernel_type="RBF",
        kernel_params=[0.5, 0.0, 3.0],
        coefficients=-svc.dual_coef_[0],
        rho=-svc.intercept_,
        support_vectors=svc.support_vectors_.ravel(),
        vectors_per_class=svc.n_support_.tolist(),
    )
    ends = [("x", 1, [None, 2]), ("label", TensorProto.INT64, [None]), ("scores", 1, [None, 2])]
    x, *outputs = (helper.make_tensor_value_info(*end) for end in ends)
    opsets = [helper.make_opsetid("", 12), helper.make_opsetid("ai.onnx.ml", 1)]
    model = helper.make_model_gen_version(
        helper.make_graph([node], "g", [x], outputs), opset_imports=opsets
    )
    (path := tmp_path / "svc.onnx").write_bytes(model.SerializeToString())
    test, answers, *_ = adopt(rows, path=path)
    cells = test[COLUMNS].to_numpy(np.float32)
    label, scores = onnxruntime.InferenceSession(path).run(None, {"x": cells})
    assert list(answers == "threat") == list(label) == list(svc.predict(cells))
    assert (scores.argmax(1) != label).all(), "too easy a test"


@pytest.mark.parametrize("scale", [1, 1e-3], ids=["large errors", "errors below 1"])
def test_an_autoencoders_error_is_no_probability(adopt, rows, scale, tmp_path):
    class Autoencoder(nn.Sequential):
        def forward(self, x):
            return (scale * (super().forward(x) - x)).pow(2).mean(1)

    path = exported(Autoencoder(nn.Linear(2, 1), nn.Linear(1, 2)), tmp_path / "net.onnx")
    with pytest.raises(sb.InputError, match="anomaly score"):
        adopt(rows, path=path)


def test_an_input_of_three_axes_is_fed_its_numbers(adopt, rows, tmp_path):
    net = nn.Sequential(nn.Flatten(), nn.Linear(2, 2))
    path = exported(net, tmp_path / "net.onnx", (2, 1))
    test, answers, *_ = adopt(rows, path=path, classes=["normal", "threat"])
    expected = net(torch.tensor(test[COLUMNS].to_numpy(np.float32))).argmax(1)
    assert list(answers == "threat") == expected.tolist()


def test_a_lightgbm_file_is_named(adopt, rows, tmp_path):
    (path := tmp_path / "model.txt").write_text("tree\nversion=v4\n")
    with pytest.raises(sb.InputError, match="LightGBM"):
        adopt(rows, path=path)
