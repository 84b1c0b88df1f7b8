"""A real scheduler and two workers on loopback, which share no folder with the client."""

import logging
import subprocess
import sys
from contextlib import contextmanager

import pytest

import sage_bench as sb

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")


@contextmanager
def cluster(folder, workers):
    """The address of a new scheduler, and its process."""
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def dask(*words):
        command = [sys.executable, "-m", "dask", *words, *local, "--scheduler-file", "address.json"]
        return subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)

    processes = [dask("scheduler", "--port", "0")]
    processes += [dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(workers)]
    try:
        with distributed.Client(scheduler_file=str(folder / "address.json"), timeout=120) as client:
            client.wait_for_workers(workers, timeout=120)
            address = client.scheduler.address
        yield address, processes[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), workers=2) as (address, _):
        yield address


def test_a_worker_that_lacks_a_plugin_is_named_before_work(cli, suite, scheduler, site, plugin):
    site("only_here", only_here=plugin().read_text())
    done = cli("run", suite, "--add", "mine", "--scheduler", scheduler)
    assert done.status == 2
    assert "The worker tcp://127.0.0.1" in done.err
    assert "lacks the plugin that provides 'mine'" in done.err
    assert not list(suite.parent.glob("cache/*"))


def test_records_equal_a_serial_runs_though_a_worker_is_killed(suite, scheduler, plugin, tmp_path):
    fatal = plugin(
        f"""
        if not Path({str(tmp_path / "died")!r}).exists():
            Path({str(tmp_path / "died")!r}).touch()
            os.kill(os.getpid(), 9)
        return task.fit(task.new_model())
        """
    )
    options = {"add": ["mine"], "plugins": [fatal]}
    results = sb.run(suite, scheduler=scheduler, **options)
    assert (tmp_path / "died").exists()
    assert not results.failures
    assert results.records == sb.run(suite, cache_dir="serial", **options).records


@pytest.mark.parametrize("where", ["worker", "client"])
def test_a_lost_scheduler_is_one_message_and_the_run_resumes(
    cli, suite, reference, plugin, tmp_path, caplog, monkeypatch, where
):
    """It goes while the client waits for a worker, or runs a step that reads a file itself."""
    monkeypatch.setattr(logging.getLogger("distributed"), "handlers", [caplog.handler])
    with cluster(tmp_path, workers=1) as (address, process):
        fatal = plugin(
            f"""
            if not Path({str(tmp_path / "died")!r}).exists():
                Path({str(tmp_path / "died")!r}).touch()
                os.kill({process.pid}, 9)
            return task.baseline
            """
        )
        if where == "client":
            fatal.write_text(
                fatal.read_text().replace("width: float = 0.1", "read: Path = Path('small.toml')")
            )
        done = cli("run", suite, "--add", "mine", "--plugin", fatal, "--scheduler", address)
    assert done.status == 1
    assert not [record for record in caplog.records if record.exc_info]
    assert done.err == "error: The scheduler stopped. Run the same command again to resume.\n"
    results = sb.run(suite, add=["mine"], plugins=[fatal])
    assert [record for record in results.records if record.system != "mine"] == reference.records
    assert any(timing.cached and timing.stage == "train" for timing in results.timings)
