from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from sage_bench.cli.run import default_jobs
from sage_bench.engine.runner import Run
from sage_bench.engine.steps import closure


def seconds(suite, track, rows, stage):
    steps = closure(Run(suite, tracks=[track]).wanted)
    return sum(step.seconds({"synthetic": rows}) for step in steps if step.stage == stage)


def test_steps_on_a_sample_take_no_longer_on_a_larger_dataset(suite):
    suite = {"extend": str(suite), "datasets": ["synthetic"]}

    def growth(track, stage):
        return seconds(suite, track, 10**7, stage) / seconds(suite, track, 10**6, stage)

    assert growth("worst-case", "evaluate") == 1
    assert growth("worst-case", "train") > 9 and growth("transfer", "evaluate") > 9


def test_progress_is_told_the_size_of_each_dataset(suite):
    told = []

    @contextmanager
    def progress(steps, sizes):
        told.append((sizes, {step.stage for step in steps}))
        yield lambda step, ended: None

    datasets = [{"use": "synthetic", "name": f"d{n}", "max_rows": n} for n in (300, 600)]
    Run({"datasets": datasets, "model": {"epochs": 1}}).execute(progress=progress)
    assert told[0] == ({}, {"load"})
    assert told[1][0] == {"d300": 300, "d600": 600}


@pytest.mark.parametrize(
    ("cores", "memory", "jobs"), [(2, 24e9, 2), (16, 64e9, 4), (16, 8.2e9, 2), (16, 2e9, 1)]
)
def test_the_default_jobs_fit_the_cores_and_the_memory(monkeypatch, cores, memory, jobs):
    monkeypatch.setattr("loky.cpu_count", lambda: cores)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=memory))
    assert default_jobs() == jobs
