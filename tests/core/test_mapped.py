import platform
import tracemalloc

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from sage_bench.engine.cache import Cache
from sage_bench.engine.job import Job, perform

ROWS = 300_001


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        lambda x: x[:3],
        lambda x: x[5:],
        lambda x: x.T,
        lambda x: x.long(),
        lambda x: x.bfloat16(),
        lambda x: x.to_sparse(),
        lambda x: x.requires_grad_(),
        torch.nn.Parameter,
    ],
)
def test_a_tensor_comes_back_as_it_was(cache, make):
    tensor = make(9 * torch.randn(ROWS, 3))
    cache.put("key", [np.ones(2**20 + 1, np.int8), tensor], 0, 0)
    back = cache.get("key")[1]
    torch.testing.assert_close(back, tensor, rtol=0, atol=0, check_stride=not tensor.is_sparse)
    assert (type(back), back.requires_grad) == (type(tensor), tensor.requires_grad)


def test_a_table_comes_back_as_it_was(cache):
    frame = pd.DataFrame({"number": np.random.rand(ROWS), "text": np.arange(ROWS).astype(str)})
    cache.put("key", frame, 0, 0)
    pd.testing.assert_frame_equal(cache.get("key"), frame)


def test_what_a_step_writes_to_its_rows_reaches_no_other(cache):
    cache.put("key", [np.ones(2**20 + 1, np.int8), torch.ones(ROWS)], 0, 0)
    mine, theirs = cache.get("key"), cache.get("key")
    mine[0][:], mine[1][:] = 0, 0
    assert all(array.all() for array in (*theirs, *cache.get("key")))
    assert mine[1].data_ptr() % 64 == 0


def test_rows_are_stored_and_read_without_a_copy(cache):
    rows = torch.ones(ROWS, 10)
    tracemalloc.start()
    cache.put("key", rows, 0, 0)
    back = cache.get("key")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 10 and torch.equal(back, rows)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators do it themselves")
def test_a_job_gives_back_the_memory_that_it_freed(cache):
    kept = []

    def litter():
        blocks = [bytearray(50_000) for _ in range(4000)]
        kept.extend(blocks[::100])  # so that the heap cannot simply shrink
        return psutil.Process().memory_info().rss

    assert perform(Job("key", 0, litter, {}), cache) is None
    assert psutil.Process().memory_info().rss < cache.get("key") - 100e6
