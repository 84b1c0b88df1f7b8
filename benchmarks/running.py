"""The command itself: `--help`, two jobs against one, and the paper suite cold and cached."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import common

SMALL = """
datasets = ["unsw-nb15"]
attacks = ["fgsm", "pgd", "apgd"]
defenses = ["pgd-at", "trades", "free-at", "interpolated-at", "rgan", "gaussian-augmentation"]
"""


def seconds(*words: object) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "sage_bench", *map(str, words)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    rows = [("--help", min(seconds("--help") for _ in range(5)))]
    with tempfile.TemporaryDirectory() as name:
        (small := Path(name, "small.toml")).write_text(SMALL)

        def run(suite: object, jobs: int, *options: str) -> float:
            folders = ["--cache-dir", f"{name}/{Path(str(suite)).stem}-{jobs}", "--out", name]
            return seconds("run", suite, "--jobs", jobs, *options, *folders)

        rows += [(f"Six defenses, --jobs {jobs}", run(small, jobs)) for jobs in (1, 2)]
        options = "--dataset", "unsw-nb15", "--track", "transfer"
        for jobs, state in (1, "cold"), (2, "cold"), (2, "from the cache"):
            work = f"paper --track transfer, --jobs {jobs}, {state}"
            rows.append((work, run("paper", jobs, *options)))
        rows.append(("paper, its other tracks", run("paper", 2, *options[:2])))
    common.show("The command", ["Work", "Seconds"], [(work, f"{s:.2f}") for work, s in rows])
