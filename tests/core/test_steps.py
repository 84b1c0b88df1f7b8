"""A step is a pure function of its key."""

import importlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch

import sage_bench as sb
from sage_bench.engine import cluster, fingerprint, job


def recomputed(results, *stages):
    return {t.name for t in results.timings if not t.cached and t.stage in (stages or [t.stage])}


def test_a_second_run_computes_nothing_and_comments_change_nothing(suite, reference):
    assert sb.run(suite).records == reference.records
    suite.write_text("# a comment\n" + suite.read_text())
    again = sb.run(suite)
    assert (recomputed(again), again.records) == (set(), reference.records)


def test_an_added_system_changes_no_other_number(suite, reference, plugin):
    vandal = plugin(
        """
        task.train.x.zero_()
        task.baseline[0].weight.data.zero_()
        torch.manual_seed(7)
        return task.baseline
        """
    )
    results = sb.run(suite, add=["mine", "random"], plugins=[vandal])
    assert [r for r in results.records if r.system not in ("mine", "random")] == reference.records
    assert results.protocol == reference.protocol


def test_a_run_leaves_the_callers_generators_alone(suite):
    sb.run(suite)
    drawn = torch.rand(1).item(), np.random.rand()
    torch.manual_seed(0)
    np.random.seed(0)
    assert drawn == (torch.rand(1).item(), np.random.rand())


def test_torchs_modes_reach_no_step_from_the_caller_or_from_a_plugin(suite, reference, plugin):
    meddler = plugin(
        """
        torch.set_default_dtype(torch.float16)
        torch.set_grad_enabled(False)
        return task.baseline
        """
    )
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            results = sb.run(suite, add=["mine"], plugins=[meddler])
        assert torch.get_default_dtype() is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert [record for record in results.records if record.system != "mine"] == reference.records


def test_steps_in_threads_of_one_process_draw_as_if_alone():
    def step(seed):
        with job.isolated(seed):
            time.sleep(0.05)
            return torch.rand(1).item(), np.random.rand()

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(step, range(3))) == list(map(step, range(3)))


def test_changed_parameters_rerun_their_step_and_its_dependants(suite):
    sb.run(suite)
    suite.write_text(suite.read_text().replace("steps = 1", "steps = 2"))
    results = sb.run(suite)
    assert recomputed(results, "load", "attack", "train") == {"pgd-at"}
    assert recomputed(results, "evaluate") == {"pgd-at", "sage", "best-static", "oracle"}


def test_an_edited_plugin_file_reruns_that_plugin_alone(suite, plugin):
    sb.run(suite, add=["mine"], plugins=[plugin()])
    assert recomputed(sb.run(suite, add=["mine"], plugins=[plugin()])) == set()
    edited = plugin("return task.fit(task.new_model(), epochs=1)")
    assert recomputed(sb.run(suite, add=["mine"], plugins=[edited])) == {"mine"}


def test_the_key_follows_an_installed_plugins_own_imports(plugin, site):
    def code(helper, unrelated):
        source = plugin("import helper\nreturn task.baseline").read_text()
        for path in site("kit", kit=source, helper=helper, other=unrelated).glob("*.py"):
            os.utime(path, (0, 0))
        return fingerprint.method_code(__import__("kit").Mine)

    assert code("a = 1", "b = 1") == code("a = 1", "b = 2") != code("a = 2", "b = 1")


def test_code_edited_after_its_import_shares_no_key_with_the_new_code(plugin, site):
    folder = site("stale", stale=plugin().read_text())
    running = __import__("stale").Mine
    site("stale", stale=plugin("return task.baseline").read_text())
    in_memory = fingerprint.method_code(running)
    os.utime(folder / "stale.py", (0, 0))
    assert in_memory != fingerprint.method_code(__import__("stale").Mine)


def test_a_reloaded_helper_is_not_answered_from_before_its_reload(plugin, site):
    source = "import tool\n" + plugin().read_text()
    site("reloads", reloads=source, tool="a = 1")
    running = __import__("reloads")
    (Path(running.__file__).parent / "tool.py").write_text("a = 22")
    before = fingerprint.method_code(running.Mine)
    assert importlib.reload(running.tool).a == 22
    assert fingerprint.method_code(running.Mine) != before


def test_the_key_follows_a_package_that_a_dotted_import_binds(plugin, site):
    def code(text):
        folder = site("dots", dots=plugin("import box.part\nreturn box.net").read_text())
        (folder / "box").mkdir(exist_ok=True)
        (folder / "box/part.py").touch()
        (folder / "box/__init__.py").write_text(text)
        for path in folder.rglob("*.py"):
            os.utime(path, (0, 0))
        return fingerprint.method_code(__import__("dots").Mine)

    assert code("net = 1") == code("net = 1") != code("net = 2")


def test_a_library_installed_again_under_its_old_version_is_new_code(site):
    def release(content):
        info = site("home_made") / "home_made-1.0.dist-info"
        (info.parent / "home_made.py").touch()
        (info / "direct_url.json").write_text('{"url": "file:///src", "dir_info": {}}')
        (info / "RECORD").write_text(f"home_made.py,sha256={content},5\n")
        return fingerprint._release("home_made")

    assert release("aa") == release("aa") != release("bb")


def test_a_worker_that_outlived_an_edit_of_a_plugin_is_refused(plugin, site):
    site("aged", aged=plugin().read_text())
    running = __import__("aged").Mine
    site("aged", aged=plugin("return task.baseline").read_text())
    clients = fingerprint.method_code(running).partition("+")[0]  # as a new process would hash it
    needs = {"mine": (cloudpickle.dumps(running), clients)}
    assert "Restart it" in cluster._lacks([], needs, fingerprint.environment())


def test_a_class_that_can_read_local_state_is_never_answered_from_the_cache(suite):
    class Local(sb.Defense):
        def fit(self, task):
            return task.baseline

    sb.run(suite, add=[Local])
    assert recomputed(sb.run(suite, add=[Local])) == {"local"}


def test_changed_core_code_reruns_everything(suite, monkeypatch, tmp_path):
    (tmp_path / "core").mkdir()
    monkeypatch.setattr(fingerprint, "CORE", tmp_path / "core")
    monkeypatch.setattr(fingerprint, "environment", fingerprint.environment.__wrapped__)
    for text in ("a = 1", "a = 2"):
        (tmp_path / "core/threat.py").write_text(text)
        assert not any(timing.cached for timing in sb.run(suite).timings)


def test_changed_data_of_the_same_size_and_date_is_read_again(suite):
    table = {"datasets": [{"use": "table", "path": "f.csv", "label": "y"}], "model": {"epochs": 1}}
    for every in (2, 4):
        rows = "".join(f"{i * 37 % 101 / 7:.2f},{'ab'[i % every == 0]}\n" for i in range(100))
        Path("f.csv").write_text("size,y\n" + rows)
        os.utime("f.csv", (0, 0))
        assert sb.run(table).datasets[0].classes["b"] == 100 // every


READER = """
from pathlib import Path
import pandas as pd, pydantic
import sage_bench as sb

class Part(pydantic.BaseModel):
    path: Path

class Reader(sb.Dataset):
    pair: tuple[Path, int]
    named: dict[str, Path]
    part: Part

    def load(self, folder):
        files = [self.pair[0], self.named["a"], self.part.path, folder / "linked/d.txt"]
        rows = sum(int(path.read_text()) for path in files)
        return sb.Table(pd.DataFrame({"x": range(rows), "y": ["a", "b"] * (rows // 2)}), "y")

@sb.hookimpl
def sage_datasets():
    return {"reader": Reader}
"""


def test_every_file_that_a_method_is_given_counts(suite):
    """Wherever in a field it is named, and behind a link in the dataset's folder."""
    for folder in ("data/reader", "own"):
        Path(folder).mkdir(parents=True)
    Path("data/reader/linked").symlink_to(Path("own").absolute())
    Path("reader.py").write_text(READER)
    Path("own/s.toml").write_text(
        'model.epochs = 1\n[[datasets]]\nuse = "reader"\n'
        'pair = ["a.txt", 1]\nnamed.a = "b.txt"\npart.path = "c.txt"'
    )
    files = [Path("own", f"{name}.txt") for name in "abcd"]
    for path in files:
        path.write_text("20")
    for count, path in enumerate(files, 1):
        path.write_text("30")
        results = sb.run("own/s.toml", plugins=["reader.py"], data_dir="data")
        assert results.datasets[0].rows_read == 80 + 10 * count


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("raise RuntimeError('boom')", "RuntimeError: boom"),
        ("raise SystemExit(0)", "SystemExit"),
        ("return None", "must give a torch module"),
        ("return torch.nn.Identity()", "scores for"),
        ("return task.fit(task.new_model(), lambda m, x, y: m(x).sum() / 0)", "NaN or infinite"),
    ],
)
def test_a_failing_plugin_fails_its_own_steps_only(cli, suite, reference, plugin, body, words):
    done = cli("run", suite, "--add", "mine", "--plugin", plugin(body), "--out", "o", "--jobs", 1)
    assert done.status == 1
    assert words in done.err
    assert "Traceback" not in done.err
    results = sb.Results.load("o")
    assert results.records == reference.records
    assert [failure.missing for failure in results.failures] == [["transfer: mine"]]
    assert "mine" in Path("o/report.md").read_text()


def test_dry_run_shows_what_is_cached_and_writes_nothing(cli, suite):
    assert "train" in cli("run", suite, "--dry-run").out
    assert list(Path().iterdir()) == [Path("small.toml")]
    sb.run(suite)
    assert "\n0 steps to run" in cli("run", suite, "--dry-run").out


def test_the_cache_command_prunes_only_its_own_old_files(cli, suite):
    sb.run(suite)
    first, *rest = Path("cache").iterdir()
    os.utime(first, (0, 0))
    Path("cache/notes.txt").write_text("mine")
    assert f"{len(rest)} entries" in cli("cache", "--prune", "--older-than", 30).out
    cli("cache", "--prune")
    assert list(Path("cache").iterdir()) == [Path("cache/notes.txt")]


def test_results_hold_the_fields_that_outside_scripts_read(cli, suite):
    assert cli("run", suite, "--jobs", 1).status == 0
    results = json.loads(Path("reports/runs/small/results.json").read_text())
    assert results["format"] == 1
    assert results["datasets"][0]["synthetic"] is True
    assert results["records"][0].items() >= {"attack": "clean", "eps": 0, "seed": 0}.items()
    assert results["records"][0]["certified_accuracy"] is None
    assert {t["stage"] for t in results["timings"]} == {
        "load",
        "train",
        "attack",
        "select",
        "evaluate",
    }
