"""A run's exit status, its cache and its console can be trusted with no option set."""

import copy
import json
import os
import time

import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.engine.cache import Cache
from sage_builtin.attacks.pgd import PGD

TINY = {"datasets": [{"use": "synthetic", "max_rows": 600}], "model": {"epochs": 1}}


class Idle(sb.Attack):
    def perturb(self, detector, x, y, threat):
        return x


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), 11)"])
def test_a_plugin_that_ends_its_process_is_a_failed_step_with_one_job(cli, suite, plugin, ending):
    options = "--add", "mine", "--plugin", plugin(ending), "--jobs", 1, "--out", "out"
    done = cli("run", suite, *options)
    assert done.status == 1
    assert "died in mine of mine.py" in done.err
    records = json.loads((suite.parent / "out/results.json").read_text())["records"]
    assert "pgd-at" in {record["system"] for record in records}


def test_a_run_that_scored_nothing_fails(cli, suite):
    rows = "".join(f"{i % 17},{i % 23},{'normal' if i % 2 else 'bad'}\n" for i in range(300))
    (suite.parent / "flows.csv").write_text(f"a,b,label\n{rows}")
    table = '{ use = "table", name = "%s", path = "flows.csv", label = "label" }'
    suite.write_text(
        f"datasets = [{table % 'a'}, {table % 'b'}]\nmodel.epochs = 1\n[tracks.evasion]"
    )
    done = cli("run", suite, "--jobs", 1)
    assert (done.status, "scored nothing" in done.err) == (1, True)


def test_an_idle_attack_costs_only_its_own_records(suite):
    brief = {"eps": [0.1], "max_rows": 30, "restarts": 1, "queries": 2, "updates": 2, "draws": 2}
    tracks = {"transfer": {"test_eps": [0.2]}, "worst-case": brief}
    given = {"extend": str(suite), "attacks": ["fgsm", Idle], "tracks": tracks}
    with pytest.warns(UserWarning, match="moved no row"):
        results = sb.run(given, out=suite.parent / "out")
    scored = results.frame().groupby("track")
    assert set(scored.get_group("transfer")["attack"]) == {"clean", "fgsm"}
    for _, records in scored:
        assert {"none", "pgd-at", "sage", "best-static"} < set(records["system"])
    assert "moved no row at epsilon 0.1" in (suite.parent / "out/report.md").read_text()


@pytest.mark.parametrize(("target", "said"), [("two-class", True), ("many-class", False)])
def test_a_loss_that_was_replaced_is_named(target, said, tmp_path):
    suite = TINY | {"attacks": [{"use": "apgd", "loss": "dlr", "steps": 2}]}
    suite["datasets"] = [TINY["datasets"][0] | {"target": target}]
    sb.run(suite, out=tmp_path / "out", cache_dir=tmp_path / "cache")
    for name in "results.json", "report.md":
        assert ("replaced DLR" in (tmp_path / "out" / name).read_text()) == said


def test_asking_and_attacking_leave_a_model_as_it_was(make_task):
    task = make_task()
    x, y, threat = task.validation.x, task.validation.y, task.threat(0.1)
    model = nn.Sequential(nn.BatchNorm1d(x.shape[1]), nn.Dropout(), nn.Linear(x.shape[1], 3))
    model[1].eval()
    before = copy.deepcopy(model)
    assert torch.equal(sb.predict(model, x), copy.deepcopy(model).eval()(x).argmax(1))
    sb.attack(PGD(), model, x, y, threat)
    sb.certify(model, threat.box(x), y)
    assert [part.training for part in model.modules()] == [True, True, False, True]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_batch_norm_never_meets_a_batch_of_one_row(make_task):
    task, seen = make_task(epochs=1, batch_size=32), []
    task.train, width = task.train[:161], task.space.width
    model = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, 3))
    model.register_forward_pre_hook(lambda net, x: seen.extend([len(x[0])] * net.training))
    task.fit(model)
    assert (sum(seen), min(seen) > 1) == (161, True)


def test_the_cache_keeps_to_its_bound_but_never_loses_the_last_run(tmp_path, monkeypatch):
    def size():
        return sum(path.stat().st_size for path in Cache(tmp_path).entries())

    sb.run(TINY, cache_dir=tmp_path)
    one = size()
    monkeypatch.setenv("SAGE_BENCH_CACHE_GB", f"{one / 2e9:.9f}")
    for seed in 1, 2:
        for path in Cache(tmp_path).entries():
            os.utime(path, (time.time() - 60,) * 2)
        sb.run(TINY, seeds=[seed], cache_dir=tmp_path)
        assert size() < 1.05 * one
    assert all(step.cached for step in sb.run(TINY, seeds=[2], cache_dir=tmp_path).timings)


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o775])
def test_a_cache_that_others_can_write_to_is_refused(mode, tmp_path):
    tmp_path.chmod(mode)
    with pytest.raises(sb.InputError, match="Others can write"):
        sb.run(TINY, cache_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_names_print_without_terminal_escapes(cli, suite):
    title = "\x1b]0;x\x07\x1b[2J"
    rows = "".join(f"{i % 17},{i % 23},{'normal' if i % 2 else title}\n" for i in range(300))
    (suite.parent / f"{title}.csv").write_text(f"a{title},b,label\n{rows}")
    for words in (
        ["init", f"{title}.csv", "--label", "label", "--out", "s.toml"],
        ["init", f"{title}.csv", "--label", "a", "--out", "t.toml"],
        ["init", f"{title}.csv", "--label", "label", "--benign", "x", "--out", "t.toml"],
    ):
        _, out, err = cli(*words)
        assert not set(out + err) & {"\x1b", "\x07"}
