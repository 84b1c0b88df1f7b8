import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import settings

import sage_bench as sb
from sage_bench.cli import main
from sage_bench.engine.checks.trial import blobs
from sage_builtin.models.mlp import MLP

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(scope="session", autouse=True)
def own_state(tmp_path_factory):
    """Runs leave their notes for `export` here, not in the developer's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real files, which are never part of the repository."""
    if "SAGE_BENCH_TEST_DATA" not in os.environ:
        pytest.skip("needs real files: set SAGE_BENCH_TEST_DATA to their folder")
    return Path(os.environ["SAGE_BENCH_TEST_DATA"])


@pytest.fixture(scope="session")
def make_split():
    """Builds a small split: overlapping blobs, an integer column and a category."""

    return lambda classes=3, rows=1500: blobs(classes, rows)


@pytest.fixture(scope="session")
def make_task(make_split):
    """Builds a task on `make_split`'s rows; keywords set `[model]`."""

    def make(classes=3, rows=1500, **model):
        data = make_split(classes, rows)
        model = MLP(**{"hidden": [16, 12], "epochs": 8, "batch_size": 128} | model)
        return sb.Task(data.train, data.validation, data.classes, data.benign, data.space, model)

    return make


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test reads or writes the user's own cache or data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAGE_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SAGE_BENCH_DATA", str(tmp_path_factory.mktemp("data")))
        yield


class Exit(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def call(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(word) for word in words])
        return Exit(stopped.value.code, *capsys.readouterr())

    return call


@pytest.fixture(autouse=True)
def no_ambient_width(monkeypatch):
    """Tables are laid out to `$COLUMNS`, which a shell may set and xdist's workers inherit."""
    monkeypatch.delenv("COLUMNS", raising=False)
