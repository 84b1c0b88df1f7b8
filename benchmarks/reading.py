"""Reading, splitting and encoding Edge-IIoTset's DNN file, against pandas with scikit-learn.

    python -m benchmarks.reading [ROWS]

The file is generated, at the official size by default. The usual way reads the whole file and then
drops columns, as the dataset's authors do; the tuned way tells pandas which columns to read and
their types. Both are spared the repair of dirty cells and the search for identical rows.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.common import show
from benchmarks.official_files import write
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_builtin.datasets.edge_iiotset import DNN, ONE_HOT, EdgeIiotset


def ours(path: Path) -> int:
    data = split(label(EdgeIiotset().load(path.parent)))
    return sum(map(len, (data.train, data.validation, data.selection, data.test)))


def usual(path: Path) -> int:
    text = dict.fromkeys(EdgeIiotset.categories, str)
    return encode(pd.read_csv(path, dtype=text).drop(columns=list(EdgeIiotset.drops)))


def tuned(path: Path) -> int:
    used = [name for name in DNN.columns if name not in EdgeIiotset.drops]
    return encode(pd.read_csv(path, usecols=used, dtype=dict.fromkeys(ONE_HOT, "category")))


def encode(frame: pd.DataFrame) -> int:
    y = frame.pop("Attack_type").factorize()[0]
    train, rest = train_test_split(frame, train_size=0.7, stratify=y, random_state=0)
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32), [*ONE_HOT]),
        remainder=StandardScaler(),
    )
    parts = encoder.fit_transform(train).astype("f4"), encoder.transform(rest).astype("f4")
    return sum(map(len, parts))


WAYS = {"pandas + scikit-learn": usual, "the same, tuned": tuned, "sage-bench": ours}


def measure(name: str, path: Path) -> tuple[int, float, float, float]:
    """Rows encoded, wall seconds, CPU seconds, and this process's peak memory in GB."""
    wall, cpu = time.perf_counter(), time.process_time()
    rows = WAYS[name](path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return rows, time.perf_counter() - wall, time.process_time() - cpu, peak / 1e9


def main(rows: int | None = None) -> None:
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        path = write("edge-iiotset", Path(scratch), rows)
        size = path.stat().st_size / 1e9
        for name in WAYS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                results[name] = fresh.submit(measure, name, path).result()
    slowest = results["pandas + scikit-learn"][1]
    show(
        "Reading and encoding Edge-IIoTset",
        ["Reader", "Rows", "Seconds", "CPU seconds", "Peak GB", "Speed"],
        [
            [name, f"{n:,}", f"{wall:.1f}", f"{cpu:.1f}", f"{peak:.2f}", f"{slowest / wall:.1f}x"]
            for name, (n, wall, cpu, peak) in results.items()
        ],
        f"A generated file of {size:.2f} GB in the official format.",
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
