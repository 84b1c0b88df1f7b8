"""An outsider's way, in a new environment outside the checkout.

The environment borrows this one's libraries, so nothing is downloaded. `.ci/installs` does the
same with everything installed anew.
"""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

import sage_bench as sb

CHECKOUT = Path(__file__).parents[2]


class Environment:
    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "env")
        (self.packages,) = folder.glob("env/lib/*/site-packages")
        (self.packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    def call(self, program, *words, must_pass=True):
        done = subprocess.run(
            [self.folder / "env/bin" / program, *map(str, words)],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": "", "SAGE_BENCH_CACHE": str(self.folder / "cache")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or not must_pass, done.stdout + done.stderr
        return done.stdout

    def install(self, *sources):
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
        self.call("python", "-m", "pip", "install", *offline, *sources)


def test_from_new_plugin_to_a_rank_with_the_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    user = Environment(tmp_path)
    user.install(*tmp_path.glob("*.whl"))
    assert (user.packages / "sage_bench/py.typed").exists()
    assert user.call("sage-bench", "--version").startswith("sage-bench 0.")
    assert "steps to run" in user.call("sage-bench", "run", "quick", "--dry-run")
    user.call("sage-bench", "new-plugin", "my-idea", "--kind", "defense")
    user.install("./my-idea", CHECKOUT / "plugins/example")
    unmet = user.call("python", "-m", "pip", "check", must_pass=False).splitlines()
    assert unmet  # it says that all is well, or speaks of torchattacks, which lacks its own
    assert not [line for line in unmet if line.startswith("sage")]
    assert "All checks passed" in user.call("sage-bench", "check", "my-idea")
    user.call(
        "sage-bench", "run", "my-idea/suite.toml", "--add", "mart", "--out", "run", "--jobs", 1
    )
    user.call("sage-bench", "leaderboard", "run/results.json", "--out", "board")
    board = (tmp_path / "board/leaderboard.md").read_text()
    assert all(word in board for word in ["my-idea", "sage-my-idea", "sage-mart", "synthetic"])


@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url_brings_the_suites_and_serves_the_example_plugin(tmp_path):
    user = Environment(tmp_path)
    user.install(f"git+{CHECKOUT.as_uri()}", CHECKOUT / "plugins/example")
    options = ["--dataset", "synthetic", "--add", "mart", "--dry-run"]
    assert "steps to run" in user.call("sage-bench", "run", "paper", *options)
    assert "passed" in user.call("python", "-m", "pytest", CHECKOUT / "plugins/example/tests")


def test_the_citation_has_this_version_and_the_workflow_runs_the_checks():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert f"\nversion: {version}\n" in (CHECKOUT / "CITATION.cff").read_text()
    assert "run: bash .ci/run" in (CHECKOUT / ".github/workflows/ci.yml").read_text()


@pytest.mark.parametrize("kind", ["dataset", "attack", "strategy", "selector", "model", "track"])
def test_each_kind_of_new_plugin_passes_its_checks_and_runs(cli, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    assert cli("new-plugin", "fresh", "--kind", kind).status == 0
    assert cli("check", "fresh", "--plugin", "fresh/sage_fresh.py").status == 0
    results = sb.run(
        "fresh/suite.toml",
        plugins=["fresh/sage_fresh.py"],
        tracks=["fresh" if kind == "track" else "transfer"],
    )
    assert not results.failures
    used = results.frame()[["dataset", "system", "attack", "track"]].to_numpy()
    assert "fresh" in used or results.suite["model"]["use"] == "fresh"


@pytest.mark.parametrize("name", ["trades", "bench", "a b", "9lives", "mine"])
def test_new_plugin_refuses_a_bad_or_taken_name(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("mine").mkdir()
    Path("mine/README.md").write_text("keep me")
    assert cli("new-plugin", name, "--kind", "defense").status == 2
    assert [path.read_text() for path in Path().glob("*/*")] == ["keep me"]
