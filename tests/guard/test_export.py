import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import sage_bench as sb
from sage_bench.engine.origin import RunRecord
from sage_bench.engine.runner import Run
from sage_bench.guard.export import export

SELECTORS = ["sage", "random-forest", "nearest", "best-static", "competence"]
DEFENSES = ["none", "feature-squeezing", "forest", "gradient-boosting", "residual"]


@pytest.fixture(scope="module")
def scored(folder):
    """The run's split and its detectors, straight from the cache."""
    origin = RunRecord.recall(sb.Results.load(folder / "run"))
    run = Run(origin.suite, cache_dir=origin.cache_dir, plugins=origin.plugins)
    (builder,) = run.plan.builders
    systems = builder.systems
    return run.cache.get(builder.split.key), {n: run.cache.get(s.key) for n, s in systems.items()}


@pytest.mark.parametrize("system", DEFENSES + SELECTORS)
def test_a_guard_answers_new_rows_as_its_system_does(system, folder, scored, make_flows, tmp_path):
    export(folder / "run", system, tmp_path / "guard")
    guard, rows = sb.Guard.load(tmp_path / "guard"), make_flows(300, seed=1)
    split, detector = scored[0], scored[1][system]
    x = torch.from_numpy(split.space.encode(rows))
    score, answer = sb.scores(detector, x).softmax(1).max(1)
    chosen = [system] * len(x)
    if system in SELECTORS:
        chosen = [detector.names[k] for k in detector.weights(x).argmax(1)]
    for answers in guard.predict(rows), pd.DataFrame(map(guard.predict, rows.to_dict("records"))):
        assert list(answers["prediction"]) == [split.classes[k] for k in answer]
        assert np.allclose(answers["score"], score, atol=1e-4)
        assert list(answers["defense"]) == chosen


def test_the_card_holds_the_scores_that_the_guard_earns(sage, folder, scored):
    guard, rows = sb.Guard.load(sage), pd.read_csv(folder / "flows.csv").iloc[scored[0].test.source]
    clean, attacked = guard.card.scores
    assert clean["accuracy"] == (guard.predict(rows)["prediction"] == rows["class"]).mean()
    assert (attacked["attack"], attacked["eps"]) == ("fgsm", 0.2)
    assert guard.card.threats["transfer"]["test_eps"] == [0.2]
    assert (guard.card.agreement, guard.card.random) == (1, False)
    assert str(folder).encode() not in sage.read_bytes()


@pytest.mark.parametrize("system", ["gaussian-noise", "random"])
def test_a_random_system_stays_random(system, folder, scored, make_flows, tmp_path):
    assert export(folder / "run", system, tmp_path / "guard").card.random
    rows = make_flows(1).loc[[0] * 4000]
    answers = sb.Guard.load(tmp_path / "guard").predict(rows)
    x = torch.from_numpy(scored[0].space.encode(rows))
    expected = sb.scores(scored[1][system], x).softmax(1).amax(1)
    assert answers["score"].mean() == pytest.approx(expected.mean().item(), abs=0.02)
    assert answers["score"].std() == pytest.approx(expected.std().item(), rel=0.15)


def test_each_row_gets_the_radius_that_the_harness_proves(folder, scored, make_flows, tmp_path):
    export(folder / "run", "certified", tmp_path / "guard")
    guard, rows, space = sb.Guard.load(tmp_path / "guard"), make_flows(200, 1), scored[0].space
    x = torch.from_numpy(space.encode(rows))
    proven = sb.proven_radius(scored[1]["certified"], x, sb.Threat.of(space, 0.3).without_range())
    assert len(proven.unique()) > 20
    expected = np.where(rows["Bytes/s"].isna(), np.nan, proven)
    np.testing.assert_allclose(guard.predict(rows)["radius"], expected, atol=1e-3)
    alone = [guard.predict(row)["radius"] for row in rows[:20].to_dict("records")]
    np.testing.assert_allclose(np.array(alone, float), expected[:20], atol=1e-3)


def test_a_detector_that_tracing_gets_wrong_is_refused(folder, tmp_path):
    with pytest.raises(sb.MethodError, match="to_onnx"):
        export(folder / "run", "opaque", tmp_path / "guard")
    assert not list(tmp_path.iterdir())


def test_only_the_scored_system_is_ever_exported(make_flows, tmp_path, monkeypatch):
    make_flows(300).to_csv(path := tmp_path / "flows.csv", index=False)
    suite = {"datasets": [{"use": "table", "path": str(path), "label": "class"}]}
    sb.run(suite | {"model": {"epochs": 1}}, out=tmp_path / "run", cache_dir=tmp_path / "cache")
    export(tmp_path / "run", "none", tmp_path / "cached")
    shutil.rmtree(tmp_path / "cache")
    export(tmp_path / "run", "none", tmp_path / "retrained")
    assert (tmp_path / "cached").read_bytes() == (tmp_path / "retrained").read_bytes()
    make_flows(300, seed=1).to_csv(path, index=False)
    with pytest.raises(sb.InputError, match="changed since the run"):
        export(tmp_path / "run", "none", tmp_path / "changed")
    monkeypatch.setattr("platformdirs.user_state_path", lambda name: tmp_path / "a stranger")
    with pytest.raises(sb.InputError, match="not made by this user"):
        export(tmp_path / "run", "none", tmp_path / "foreign")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--system", "sgae"], "Did you mean 'sage'?"),
        (["--system", "oracle"], "true class"),
        (["--system", "sage", "--seed", "4"], "no seed '4'"),
        (["--system", "sage", "--dataset", "tabel"], "Did you mean 'table'?"),
        (["--system", "forest", "--radius", "0.1"], "has a proof"),
    ],
)
def test_a_wrong_request_gets_one_message(words, message, folder, command, tmp_path):
    status, printed = command("export", folder / "run", "--out", tmp_path / "guard", *words)
    assert (status, printed.count("\n")) == (2, 1)
    assert message in printed


def test_it_overwrites_nothing_but_a_guard(folder, command):
    before = (folder / "flows.csv").read_bytes()
    assert (
        command("export", folder / "run", "--system", "none", "--out", folder / "flows.csv")[0] == 2
    )
    assert (folder / "flows.csv").read_bytes() == before
