import itertools
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from loky import ProcessPoolExecutor

import sage_bench as sb
from sage_bench.data.output import publishing
from sage_bench.engine import workers


def start(*options, **popen):
    command = [sys.executable, "-m", "sage_bench", "run", "small.toml", *map(str, options)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen
    )


def entries():
    return sorted(Path("cache").glob("*.step"))


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_an_interrupted_run_resumes_and_leaves_no_process(suite, reference):
    for sent, steps, jobs in [
        (signal.SIGKILL, 3, 1),
        (signal.SIGINT, 9, 2),
        (signal.SIGKILL, 18, 2),
    ]:
        process = start("--out", "o", "--jobs", jobs)
        wait_for(lambda steps=steps: len(entries()) >= steps, process)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(sent)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode != 0
        _, left = psutil.wait_procs(children, timeout=5)
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in left)
    results = sb.run(suite, out="o")
    assert results.records == reference.records
    assert any(timing.cached for timing in results.timings)


def test_two_runs_share_one_cache_and_jobs_change_nothing(suite, reference):
    for process in [start("--out", jobs, "--jobs", jobs) for jobs in (1, 2)]:
        _, errors = process.communicate(timeout=300)
        assert process.returncode == 0, errors
    assert sb.Results.load("1").records == sb.Results.load("2").records == reference.records


def test_a_crashing_plugin_takes_only_its_own_step(cli, suite, reference, plugin):
    done = cli("run", suite, "--add", "mine", "--plugin", plugin("os._exit(3)"), "--jobs", 2)
    assert done.status == 1
    assert sb.Results.load("reports/runs/small").records == reference.records


@pytest.mark.parametrize("warm", [False, True], ids=["cache", "results"])
def test_a_full_disk_is_one_message_and_nothing_half_written(cli, suite, reference, warm):
    if warm:
        sb.run(suite, out="o")
    before = {path: path.read_bytes() for path in Path("o").rglob("*.*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        done = cli("run", suite, "--out", "o", "--jobs", 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert done.status == 1
    assert done.err.startswith("error: Cannot write to")
    assert before == {path: path.read_bytes() for path in Path("o").rglob("*.*")}
    assert not list(Path("cache").glob("*.partial"))
    assert sb.run(suite).records == reference.records


def test_damaged_entries_are_recomputed(suite, reference):
    sb.run(suite)
    whole = [path.read_bytes() for path in entries()]
    for i, (path, data) in enumerate(zip(entries(), whole, strict=True)):
        flipped = data[:-20] + bytes([data[-20] ^ 1]) + data[-19:]
        path.write_bytes([data[: len(data) // 2], b"", flipped, whole[i - 1]][i % 4])
    results = sb.run(suite)
    assert results.records == reference.records
    assert not any(timing.cached for timing in results.timings)


def test_different_results_and_the_users_files_are_kept(suite):
    Path("o").mkdir()
    Path("o/notes.txt").write_text("my notes")
    first = sb.run(suite, out="o")
    sb.run(suite, out="o")
    assert not Path("o/earlier").exists()
    sb.run(suite, out="o", seeds=[1])
    (earlier,) = Path("o/earlier").iterdir()
    assert sb.Results.load(earlier).records == first.records
    Path("o/report.md").write_text("my edits")
    sb.run(suite, out="o", seeds=[1])
    assert "my edits" in [path.read_text() for path in Path("o/earlier").glob("*/report.md")]
    assert Path("o/notes.txt").read_text() == "my notes"


def test_results_are_written_after_each_track(suite):
    class Witness(sb.Selector):
        def fit(self, x, outcomes):
            if outcomes.rank_per_attack:
                assert sb.Results.load("o").pending == ["published"]
            return lambda rows: rows.new_ones(len(rows), 2)

    results = sb.run(suite, out="o", tracks=["transfer", "published"], add=[Witness])
    assert (results.failures, results.pending) == ([], [])
    assert not Path("o/earlier").exists()


def test_a_run_leaves_another_commands_files_and_no_litter(suite):
    sb.run(suite, out="o")
    with publishing(Path("o")) as folder:
        (folder / "leaderboard.md").write_text("merged from many runs")
    Path("o/.sage-bench.partial/tables").mkdir(parents=True)  # as a kill leaves it
    sb.run(suite, out="o")
    assert Path("o/leaderboard.md").read_text() == "merged from many runs"
    assert [path.name for path in Path("o").glob(".*")] == [".sage-bench.json"]


def publish(out, text):
    with publishing(out, lambda: True) as folder:
        for name in "abc":
            (folder / name).write_text(text)


@pytest.mark.parametrize("moves", range(7))
def test_a_stop_between_any_two_moves_loses_no_earlier_file(tmp_path, monkeypatch, moves):
    publish(tmp_path, "old")
    made, replace = itertools.count(), Path.replace

    def interrupted(source, target):
        if next(made) == moves:
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, "new")
    publish(tmp_path, "new")
    assert [(tmp_path / name).read_text() for name in "abc"] == ["new"] * 3
    kept = [path.name for path in tmp_path.glob("earlier/*/*") if path.read_text() == "old"]
    assert sorted(kept) == ["a", "b", "c"]


def test_writers_to_one_folder_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda i: publish(tmp_path, str(i)), range(12)))
    folders = [tmp_path, *tmp_path.glob("earlier/*")]
    sets = [{(folder / name).read_text() for name in "abc"} for folder in folders]
    assert sorted(int(text) for (text,) in sets) == list(range(12))


def test_a_worker_that_grows_is_kept():
    def hoard():
        """Hold 400 MB, which loky's own limit takes for a leak when it looks, a second later."""
        sys.hoard = b"x" * 400_000_000
        time.sleep(1.1)

    with ProcessPoolExecutor(1, env=workers.ENVIRONMENT) as pool:
        first = pool.submit(os.getpid).result()
        pool.submit(hoard).result()
        assert pool.submit(os.getpid).result() == first
