import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper
from xgboost import XGBClassifier

import sage_bench as sb

NUMBERS = ["size", "Bytes/s", "Duration"]
SORTED = np.array(["=scan()", "dos", "normal"])


@pytest.mark.parametrize("kind", ["named", "unnamed", "categorical", "dummies", "dart"])
def test_clean_answers_equal_xgboosts(adopt, trained, kind, make_flows, tmp_path):
    known = make_flows(3000, seed=1)
    proto = pd.CategoricalDtype(sorted(set(known["proto"])))

    def inputs(rows):
        if kind in ("categorical", "dummies"):
            seen = rows["proto"].where(rows["proto"].isin(proto.categories)).astype(proto)
            table = rows[NUMBERS].assign(proto=seen)
            return pd.get_dummies(table) if kind == "dummies" else table
        return rows[NUMBERS].to_numpy() if kind == "unnamed" else rows[NUMBERS]

    dart = {"booster": "dart", "rate_drop": 0.3} if kind == "dart" else {}
    model = trained(path := tmp_path / "model.json", inputs(known), known["class"], **dart)
    rows = make_flows(3000)
    rows.loc[::50, "Bytes/s"] = np.nan if dart else np.inf
    columns = NUMBERS if kind == "unnamed" else None
    test, answers, detector, parts = adopt(rows, path=path, columns=columns)
    assert list(answers) == list(SORTED[model.predict(inputs(test))])
    shares = detector(parts.test.x).softmax(1)[:, [1, 2, 0]]
    assert np.allclose(shares, model.predict_proba(inputs(test)), atol=1e-4)
    decoded = parts.space.decode(parts.test.x.numpy())
    assert not np.allclose(decoded["Duration"], test["Duration"], atol=0.5), "too easy a test"


def test_cells_that_an_attack_leaves_alone_stay_as_they_were(adopt, trained, make_flows, tmp_path):
    rows = make_flows()
    trained(path := tmp_path / "model.json", rows[NUMBERS], rows["class"])
    test, _, detector, parts = adopt(rows, unfold=["proto"], path=path)
    x = parts.test.x.clone()
    x[:, parts.space.columns.index("Duration")] += 0.1
    raw = detector.decode(x.numpy())
    assert np.array_equal(raw["numbers"][:, 1:], test[["Bytes/s", "size"]], equal_nan=True)
    assert list(raw["text"][:, 0]) == list(test["proto"])
    assert np.allclose(raw["numbers"][:, 0], test["Duration"] + 0.1 * parts.space.numbers[0].scale)


def test_threshold_class_order_and_early_stopping_are_the_models(adopt, make_flows, tmp_path):
    rows = make_flows()
    rows["class"] = np.where(rows["class"] == "normal", "normal", "attack")
    x, y = rows[["size"]], rows["class"] == "normal"
    model = XGBClassifier(early_stopping_rounds=20, n_jobs=1, learning_rate=0.8)
    model.fit(x[:600], y[:600], eval_set=[(x[600:], y[600:])], verbose=False)
    model.save_model(path := tmp_path / "model.json")
    with pytest.raises(sb.InputError, match=r"fit the order \['attack', 'normal'\]"):
        adopt(rows, path=path)
    test, answers, *_ = adopt(rows, path=path, classes=["attack", "normal"], threshold=0.3)
    assert list(answers == "normal") == list(model.predict_proba(test[["size"]])[:, 1] > 0.3)


def test_an_onnx_pipeline_keeps_its_named_inputs_labels_and_ties(adopt, make_flows, tmp_path):
    """As skl2onnx writes them: one input a column, and a dictionary of probabilities a row."""
    ml, labels = {"domain": "ai.onnx.ml"}, {"classlabels_strings": list(SORTED)}
    weights = {"coefficients": [0.0, 1, 0, 1, 5, -1], "intercepts": [0.0, 0, 0]}
    nodes = [
        helper.make_node("OneHotEncoder", ["proto"], ["hot"], cats_strings=["tcp"], **ml),
        helper.make_node("Flatten", ["hot"], ["tcp"]),
        helper.make_node("Concat", ["tcp", "Size"], ["x"], axis=1),
        helper.make_node(
            "LinearClassifier",
            ["x"],
            ["label", "p"],
            post_transform="SOFTMAX",
            **weights,
            **labels,
            **ml,
        ),
        helper.make_node("ZipMap", ["p"], ["shares"], **labels, **ml),
    ]
    inputs = [("proto", TensorProto.STRING, [None, 1]), ("Size", TensorProto.FLOAT, [None, 1])]
    ends = [
        helper.make_tensor_value_info(*v) for v in [*inputs, ("label", TensorProto.STRING, [None])]
    ]
    graph = helper.make_graph(
        nodes, "g", ends[:2], [ends[2], helper.make_empty_tensor_value_info("shares")]
    )
    opsets = [helper.make_opsetid("", 12), helper.make_opsetid("ai.onnx.ml", 1)]
    content = helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(content)
    test, answers, *_ = adopt(make_flows(), path=path)
    fed = {"proto": test[["proto"]].to_numpy(object), "Size": test[["size"]].to_numpy(np.float32)}
    assert list(answers) == list(onnxruntime.InferenceSession(content).run(["label"], fed)[0])
    assert set(answers) == {"=scan()", "normal"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_net_gives_logits(adopt, make_flows, tmp_path):
    net, path = torch.nn.Linear(1, 3), tmp_path / "net.onnx"
    torch.onnx.export(
        net,
        torch.ones(1, 1),
        path,
        input_names=["x"],
        dynamic_axes={"x": {0: "rows"}},
        dynamo=False,
    )
    test, _, detector, parts = adopt(
        make_flows(), path=path, columns=["size"], classes=list(SORTED)
    )
    expected = net(torch.tensor(test[["size"]].to_numpy(np.float32))).softmax(1)
    assert torch.allclose(detector(parts.test.x).softmax(1)[:, [1, 2, 0]], expected, atol=1e-4)
    with pytest.raises(sb.InputError, match="gives NaN"):
        adopt(make_flows(), path=path, columns=["Bytes/s"], classes=list(SORTED))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": ["size", "Flow ID"]}, "'Flow ID', which the dataset lacks or drops"),
        ({"columns": ["size", "proto"]}, "'proto' as a number"),
        ({"columns": ["size"]}, "reads 2 columns"),
        ({"classes": ["dos", "normal"]}, "has 3 classes"),
        ({"classes": ["ddos", "dos", "normal"]}, "Did you mean 'dos'"),
        ({"threshold": 0.5}, "for two classes"),
        ({"path": "model.pkl"}, "could run code"),
        ({"path": "flows.csv"}, "cannot be used as a model"),
    ],
)
def test_a_mismatch_stops_the_run_before_any_training(
    trained, settings, message, make_flows, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sb.Task, "fit", lambda *_: pytest.fail("It trained."))
    (rows := make_flows(300)).to_csv("flows.csv", index=False)
    model = trained("model.json", rows[["size", "Duration"]], rows["class"])
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    suite = {
        "datasets": [{"use": "table", "path": "flows.csv", "label": "class"}],
        "defenses": [{"use": "model", "path": "model.json"} | settings],
    }
    with pytest.raises(sb.InputError, match=message):
        sb.run(suite, cache_dir="cache")


def test_init_keeps_its_columns_and_its_guard_equals_it(
    trained, make_flows, tmp_path, monkeypatch, command
):
    import tomli

    monkeypatch.chdir(tmp_path)
    known, rows = make_flows(seed=1), make_flows()
    rows.to_csv("flows.csv", index=False)
    columns = ["Flow ID", "Duration", "Bytes/s", "size"]
    model = trained("model.json", known[columns].to_numpy(), known["class"] != "normal")
    status, printed = command(
        "init", "flows.csv", "--label", "class", "--model", "model.json", "--out", "s.toml"
    )
    assert status == 0
    assert "not trained on" in printed
    suite = tomli.loads((tmp_path / "s.toml").read_text())
    suite = {
        "datasets": suite["datasets"],
        "defenses": suite["defenses"][:1],
        "model": {"epochs": 1},
    }
    sb.run(suite, out="run", cache_dir="cache")
    assert command("export", "run", "--system", "model", "--out", "guard")[0] == 0
    guard, expected = sb.Guard.load("guard"), model.predict(rows[columns].to_numpy())
    assert list(guard.predict("flows.csv")["prediction"] == "attack") == list(expected)
    assert [guard.predict(r)["prediction"] == "attack" for r in rows.to_dict("records")] == list(
        expected
    )
