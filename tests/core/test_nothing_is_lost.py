import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import sage_bench as sb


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
