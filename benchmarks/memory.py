"""Peak memory of the paper suite at the official row counts.

    python -m benchmarks.memory [NAME]... [--jobs N] [--rows N]

`sage-bench run` works through memory.toml, which states what it cuts and why, on generated files.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.common import show
from benchmarks.official_files import FILES, write
from sage_bench.engine.runner import Run
from sage_bench.engine.steps import closure

SUITE = Path(__file__).with_suffix(".toml")
INTERVAL = 0.02


def watch(command: list[str]) -> pd.DataFrame:
    """The GB of a command's process tree over time. `resident` includes mapped files."""
    samples = []
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as root:
        while root.poll() is None:
            with suppress(psutil.NoSuchProcess):
                tree = [root, *root.children(recursive=True)]
                for _ in range(50):  # finding the children is far dearer than a sample
                    held = [process.memory_info() for process in tree]
                    resident = sum(memory.rss for memory in held)
                    mapped = sum(getattr(memory, "shared", 0) for memory in held)
                    samples.append((time.time(), (resident - mapped) / 1e9, resident / 1e9))
                    time.sleep(INTERVAL)
    if root.returncode:
        raise SystemExit(root.returncode)
    return pd.DataFrame(samples, columns=["time", "private", "resident"])


def by_step(samples: pd.DataFrame, run: Run) -> pd.DataFrame:
    """Each sample with the step that ended next: with one job, the step that was running."""
    ends = [
        (run.cache.path(step.key).stat().st_mtime, f"{step.stage} {step.name}")
        for step in closure(run.wanted)
    ]
    steps = pd.DataFrame(sorted(ends), columns=["time", "step"])
    return pd.merge_asof(samples, steps, on="time", direction="forward").fillna("the report")


def measure(name: str, folder: Path, jobs: int | None) -> None:
    cache = folder / "cache"
    words = ["--dataset", name, "--data-dir", folder, "--cache-dir", cache, "--out", folder / "out"]
    words += ["--jobs", jobs] if jobs else []
    samples = watch([sys.executable, "-m", "sage_bench", "run", *map(str, [SUITE, *words])])
    run = Run(SUITE, data_dir=folder, cache_dir=cache, datasets=[name])
    peaks = by_step(samples, run).groupby("step")[["private", "resident"]].max()
    stored = sum(path.stat().st_size for path in run.cache.entries()) / 1e9
    show(
        f"Memory of the paper suite on generated {name} rows",
        ["Step", "Private GB", "With mapped files, GB"],
        peaks.sort_values("resident", ascending=False).head(15).round(2).itertuples(),
        f"Target: 12 GB. Private memory peaked at {samples.private.max():.1f} GB. "
        f"The cache took {stored:.1f} GB, and the run "
        f"{samples.time.max() - samples.time.min():.0f} s with --jobs {jobs or 'left out'}. "
        "Jobs share mapped files, which count here once for each.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FILES))
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--rows", type=int)
    arguments = parser.parse_args()
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            write(name, Path(folder), arguments.rows)
            measure(name, Path(folder), arguments.jobs)


if __name__ == "__main__":
    main()
