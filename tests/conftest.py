import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real files, which are never part of the repository."""
    if "SAGE_BENCH_TEST_DATA" not in os.environ:
        pytest.skip("needs real files: set SAGE_BENCH_TEST_DATA to their folder")
    return Path(os.environ["SAGE_BENCH_TEST_DATA"])


@pytest.fixture(scope="session")
def make_split():
    """Builds a small split: overlapping blobs, an integer column and a category."""

    def make(classes=3, rows=1500):
        random = np.random.default_rng(0)
        y = random.integers(classes, size=rows)
        numbers = random.normal(size=(classes, 8))[y] + random.normal(size=(rows, 8))
        frame = pd.DataFrame(numbers, columns=[f"n{i}" for i in range(8)]).assign(
            count=random.poisson(20 + 5 * y),
            proto=random.choice(["tcp", "udp", "icmp"], rows),
            label=[f"c{k}" for k in y],
        )
        np.random.seed(0)
        return split(label(sb.Table(frame, "label", benign="c0")))

    return make


@pytest.fixture(scope="session")
def make_task(make_split):
    """Builds a task on `make_split`'s rows; keywords set `[model]`."""

    def make(classes=3, rows=1500, **model):
        data = make_split(classes, rows)
        model = sb.Model(**{"hidden": [16, 12], "epochs": 8, "batch_size": 128} | model)
        return sb.Task(data.train, data.validation, data.classes, data.benign, data.space, model)

    return make
