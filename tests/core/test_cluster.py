"""A real scheduler and two workers on loopback, which share no folder with the client."""

import subprocess
import sys

import pytest

import sage_bench as sb

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def dask(*words):
        command = [sys.executable, "-m", "dask", *words, *local, "--scheduler-file", "address.json"]
        return subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)

    processes = [dask("scheduler", "--port", "0")]
    processes += [dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        with distributed.Client(scheduler_file=str(folder / "address.json"), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_worker_that_lacks_a_plugin_is_named_before_work(cli, suite, scheduler, site, plugin):
    site("only_here", only_here=plugin().read_text())
    done = cli("run", suite, "--add", "mine", "--scheduler", scheduler)
    assert done.status == 2
    assert "The worker tcp://127.0.0.1" in done.err
    assert "lacks the plugin that provides 'mine'" in done.err
    assert not (suite.parent / "cache").exists()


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
