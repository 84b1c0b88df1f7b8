"""Far past each stated limit, the refusal is clear, and comes within a cap on memory and time."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")

CAPPED = """
import json, pathlib, resource, psutil
import sage_bench as sb, sage_bench.engine.runner, sage_bench.evaluation.loop

cap = psutil.Process().memory_info().vms + 3 * 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
found = {}
for suite in pathlib.Path().glob("*.toml"):
    try:
        found[suite.stem] = sb.run(suite).datasets[0].features
    except sb.InputError as error:
        found[suite.stem] = str(error)
print(json.dumps(found))
"""
DATA = 'datasets = ["synthetic"]\n'
TEN, THOUSAND = list(range(1, 11)), list(range(1, 1001))
SWEEP = f'{{ use = "pgd", sweep = {{ steps = {THOUSAND} }} }}'
DOUBLING = "0 < (1 if " * 22 + "a > 0" + " else 0) < 2" * 22
AXES = ", ".join(f"a{i} = {TEN}" for i in range(30))


def table(name, more=""):
    return f'datasets = [{{ use = "table", path = "{name}.csv", label = "y"{more} }}]\n'


def relations(*texts):
    return table("plain", f", constraints = {{ relations = {json.dumps(texts)} }}")


def csv(header, row, rows):
    return header + "".join(f"\n{row(i)}" for i in range(rows))


FILES = {
    "plain": lambda: csv("a,y", lambda i: f"{i % 97 / 7},c{i % 2}", 200),
    "wide": lambda: csv("c," * 200_000 + "y", lambda i: "1," * 200_000 + f"c{i}", 2),
    "labels": lambda: csv("a,y", lambda i: f"{i % 97 / 7},c{i}", 100_000),
    "long": lambda: "a,y\n" + "1" * 20_000_000,
    "texts": lambda: csv("a,t,y", lambda i: f"{i % 997},text{i},c{i % 2}", 1_000_000),
}
KEEP = ", auto_drop = false"
CASES = {
    "columns": (table("wide"), "the limit is 10,000"),
    "classes": (table("labels"), "a label needs 2 to 1,000"),
    "line": (table("long"), "limit of 16,777,216 characters"),
    "encoded": (table("texts", KEEP + ', unfold = ["t"]'), "the limit is 20,000"),
    "sweep": (DATA + f'attacks = [{{ use = "pgd", sweep = {{ {AXES} }} }}]', "the limit is 1,000"),
    "entries": (DATA + f"attacks = [{', '.join([SWEEP] * 100)}]", "the limit is 5,000"),
    "scores": (DATA + f"seeds = {THOUSAND}\nattacks = [{SWEEP}]", "the limit is 100,000"),
    "seeds": (DATA + f"seeds = {THOUSAND * 2}", "at most 1000 items"),
    "epsilons": (DATA + f"tracks.worst-case.eps = {THOUSAND}", "at most 50 items"),
    "queries": (DATA + f"tracks.evasion.queries = {10**12}", "equal to 100000"),
    "width": (DATA + f"model.hidden = [{10**9}]", "equal to 4096"),
    "own-width": (DATA + f'defenses = [{{ use = "trades", hidden = [{10**9}] }}]', "equal to 4096"),
    "layers": (DATA + f"model.hidden = {[4096] * 1000}", "at most 16 items"),
    "extend": ('extend = "extend.toml"', "over 16 suites deep"),
    "nesting": (DATA + f"[model{'.a' * 990}]", "nested too deeply"),
    "statement": (relations("a + " * 100_000 + "a > 0"), "limit of 2,000 characters"),
    "depth": (relations("-" * 1000 + "a > 0"), "limit of 50"),
    "operations": (relations(DOUBLING), "limit of 5,000"),
    "statements": (relations(*["a > 0"] * 10_000), "at most 1000 items"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, text in FILES.items():
        (folder / f"{name}.csv").write_text(text())
    for name, (text, _) in CASES.items():
        (folder / f"{name}.toml").write_text(text)
    brief = "model = { epochs = 1, hidden = [], batch_size = 100_000 }"
    (folder / "categories.toml").write_text(table("texts", KEEP) + brief)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},  # each thread reserves address space
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_the_refusal_names_the_limit(outcomes, name):
    assert CASES[name][1] in outcomes[name]
    assert len(outcomes[name]) < 500


def test_a_million_texts_do_not_become_a_million_columns(outcomes):
    assert outcomes["categories"] == 2
