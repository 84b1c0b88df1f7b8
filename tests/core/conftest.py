import importlib
import sys
import textwrap

import pytest

import sage_bench as sb

SUITE = """
datasets = [{ use = "synthetic", max_rows = 800 }]
attacks = ["fgsm", { use = "pgd", steps = 2 }]
defenses = [{ use = "pgd-at", steps = 1 }, "gaussian-noise"]
selectors = [
    { use = "xgboost", name = "sage", strategy = "uniform-random", budget = 0.5 },
    "best-static",
]
model = { hidden = [12], epochs = 3, learning_rate = 0.02 }
tracks = { transfer = { test_eps = [0.2] } }
"""

PLUGIN = """
import os, time
from pathlib import Path
import torch
import sage_bench as sb

class Mine(sb.Defense):
    width: float = 0.1

    def fit(self, task):
{body}

@sb.hookimpl
def sage_defenses():
    return {{"{name}": Mine}}
"""


@pytest.fixture
def suite(tmp_path, monkeypatch):
    """A small suite's file, in a working folder with a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAGE_BENCH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "small.toml").write_text(SUITE)
    return tmp_path / "small.toml"


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The small suite's results from one unbroken serial run."""
    folder = tmp_path_factory.mktemp("reference")
    (folder / "small.toml").write_text(SUITE)
    return sb.run(folder / "small.toml", cache_dir=folder / "cache")


@pytest.fixture
def plugin(tmp_path):
    """Writes a plugin file with one defense, whose `fit` has this body."""

    def write(body="return task.fit(task.new_model())", name="mine"):
        body = textwrap.indent(textwrap.dedent(body), " " * 8)
        (tmp_path / f"{name}.py").write_text(PLUGIN.format(body=body, name=name))
        return tmp_path / f"{name}.py"

    return write


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Installs a plugin package from its files' texts, in this process only."""
    monkeypatch.syspath_prepend(tmp_path / "site")

    def install(package, **modules):
        info = tmp_path / "site" / f"{package}-1.0.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[sage_bench]\nplugin = {package}\n")
        for name, text in modules.items():
            (tmp_path / "site" / f"{name}.py").write_text(text)
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return tmp_path / "site"

    return install
