import subprocess
import sys

import pytest

import sage_bench as sb


def test_list_explains_one_method(cli):
    out = cli("list", "cafa").out
    assert "IEEE S&P 2024" in out
    assert "steps=30 The most steps in one run of TabPGD." in " ".join(out.split())
    assert "Did you mean 'cafa'?" in cli("list", "kafa").err


def test_list_shows_package_summary_and_defaults(cli, plugin):
    out = cli("list", "defense", "--plugin", plugin()).out
    assert all(word in out for word in ["trades", "sage-bench", "beta=6", "mine.py", "width=0.1"])
    assert "fgsm" not in out


def test_a_broken_package_is_named_and_other_suites_still_run(cli, suite, site):
    site("shaky", shaky="import no_such_module")
    done = cli("run", suite, "--dry-run")
    assert done.status == 0
    assert "shaky" in done.err
    done = cli("run", suite, "--add", "its-defense")
    assert done.status == 2
    assert "no_such_module" in done.err


def test_two_plugins_with_one_name_are_both_named(cli, plugin):
    done = cli("list", "--plugin", plugin(name="trades"))
    assert done.status == 2
    assert "Both sage-bench and trades.py" in done.err


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("sage_defenses", "sage_defences", "'sage_defences'. Did you mean 'sage_defenses'"),
        ("sage_defenses()", "sage_defenses(stray)", "stray"),
        ("@sb.hookimpl", "", "has no hook"),
        (": Mine}", ": Mine()}", "subclasses of sb.Defense"),
        ("import torch", "import torch(", "SyntaxError"),
    ],
)
def test_a_wrong_plugin_file_is_refused_by_name(cli, plugin, old, new, words):
    path = plugin()
    path.write_text(path.read_text().replace(old, new))
    done = cli("list", "--plugin", path)
    assert done.status == 2
    assert "mine.py" in done.err
    assert words in done.err


def test_classes_and_instances_can_stand_for_names(suite):
    class MyIdea(sb.Defense):
        epochs: int = 1

        def fit(self, task):
            self.kept = task.fit(task.new_model(), epochs=self.epochs)
            return self.kept

    results = sb.run(suite, add=[MyIdea, {"use": MyIdea(epochs=2), "name": "longer"}])
    assert {"my-idea", "longer"} < set(results.frame().system)
    assert [entry.get("epochs") for entry in results.suite["defenses"][-2:]] == [1, 2]


def test_help_imports_nothing_heavy():
    code = (
        "import sys, contextlib; from sage_bench.cli import main\n"
        "with contextlib.suppress(SystemExit): main(['--help'])\n"
        "assert not {'torch', 'numpy', 'pandas', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
