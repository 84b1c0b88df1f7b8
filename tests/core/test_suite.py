import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sage_bench as sb
from sage_bench.engine.suite import SHIPPED, load
from sage_bench.plugins.registry import Registry

DATA = 'datasets = ["synthetic"]\n'
TRADES = DATA + 'defenses = ["trades"]\n'
REGISTRY = Registry()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["'datasets' is required"]),
        ("datasets = [", ["not a TOML file"]),
        ('datasets = ["synthetik"]', ["datasets[0]", "'synthetic'"]),
        (DATA + "atacks = []", ["'atacks'", "'attacks'"]),
        (DATA + 'attacks = ["fgsm", "pdg"]', ["attacks[1]", "'pgd'"]),
        (DATA + 'attacks = ["trades"]', ["one of the defenses"]),
        (DATA + "attacks = [3]", ["attacks[0]", "expected a name"]),
        (DATA + "attacks = [{ steps = 3 }]", ["'use' is required"]),
        (DATA + 'attacks = [{ use = "pgd", step = 3 }]', ["(pgd)", "'steps'"]),
        (DATA + 'attacks = [{ use = "pgd", steps = "3" }]', ["steps = '3'", "integer"]),
        (DATA + 'defenses = [{ use = "trades", beta = true }]', ["beta = True"]),
        (DATA + 'defenses = [{ use = "trades", beta = nan }]', ["beta"]),
        (DATA + 'defenses = ["trades", "trades"]', ["listed twice"]),
        (DATA + 'defenses = [{ use = "trades", name = "oracle" }]', ["reserved"]),
        (DATA + "seeds = [0.5]", ["seeds.0"]),
        (DATA + "[model]\nepoch = 3", ["[model]", "'epochs'"]),
        (DATA + "[tracks.transfr]", ["'transfer'"]),
        (DATA + "[tracks.transfer]\ntest_eps = [-1]", ["[tracks.transfer]", "test_eps"]),
        (DATA + 'selectors = ["random"]', ["needs `defenses`"]),
        (TRADES + 'portfolio = ["trade"]', ["portfolio", "'trades'"]),
        (TRADES + 'portfolio = ["trades", "trades"]', ["listed twice"]),
        (TRADES + 'selectors = [{ use = "xgboost", budget = 0.1 }]', ["needs a `strategy`"]),
        (TRADES + 'selectors = [{ use = "xgboost", strategy = "eol" }]', ["'eoal'"]),
        (TRADES + 'selectors = [{ use = "xgboost", exclude = ["pgd"] }]', ["no attack 'pgd'"]),
        ('datasets = [{ use = "synthetic", per_dataset = {} }]', ["unknown key 'per_dataset'"]),
        (
            TRADES
            + '[[selectors]]\nuse = "xgboost"\nstrategy = { use = "eoal", per_dataset = {} }',
            ["strategy", "unknown key 'per_dataset'"],
        ),
        (DATA + 'add = [{ use = "trades", sweep = { beta = [1] } }]', ["takes `sweep`"]),
        (DATA + 'extend = "small.toml"', ["loops"]),
        (DATA + 'extend = "quik"', ["'quick'"]),
        (DATA + "format = 2", ["format"]),
        (DATA + "x = " + "[" * 5000, ["not a TOML file"]),
        ('datasets = [{ use = "table", path = "smal.csv", label = "y" }]', ["smal.csv"]),
        (
            DATA + f'attacks = [{{ use = "pgd", sweep = {{ a = {[1] * 99}, b = {[1] * 99} }} }}]',
            ["the limit is 1,000"],
        ),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "",
)
def test_bad_input_is_one_message_before_any_work(cli, suite, text, words):
    suite.write_text(text)
    done = cli("run", suite)
    assert (done.status, done.out, done.err.count("error:")) == (2, "", 1)
    assert all(word in done.err for word in words), done.err
    assert not Path("cache").exists()


def test_a_missing_label_column_is_named_before_training(cli, suite):
    Path("flows.csv").write_text("size,class\n" + "".join(f"{i},c{i % 2}\n" for i in range(50)))
    suite.write_text(
        'datasets = ["synthetic", { use = "table", path = "flows.csv", label = "clas" }]'
    )
    done = cli("run", suite, "--jobs", 1)
    assert done.status == 2
    assert "'class'" in done.err


def test_missing_data_shows_the_ways_on(cli, suite):
    suite.write_text('datasets = ["unsw-nb15"]')
    done = cli("run", suite)
    assert done.status == 2
    assert "data fetch" in done.err
    assert "--dataset synthetic" in done.err


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_suites_load_by_name_and_survive_their_own_dump(path):
    dumped = load(path.stem, REGISTRY).dump()
    assert load(dumped, REGISTRY).dump() == dumped


def test_sweeps_and_per_dataset_keys():
    entry = {
        "use": "xgboost",
        "name": "{strategy} {budget}",
        "sweep": {"strategy": ["eoal", "uncertainty"], "budget": [0.1, 0.5]},
        "per_dataset": {"x-iiotid": {"budget": 0.01}},
    }
    values = {"datasets": ["synthetic"], "defenses": ["trades"], "selectors": [entry]}
    selectors = load(values, REGISTRY).selectors
    names = ["eoal 0.1", "eoal 0.5", "uncertainty 0.1", "uncertainty 0.5"]
    assert [entry.name for entry in selectors] == names
    assert [selectors[1].on(name).budget for name in ("synthetic", "x-iiotid")] == [0.5, 0.01]


def test_a_renamed_dataset_keeps_its_per_dataset_keys():
    def steps(*datasets):
        attack = {"use": "pgd", "steps": 1, "per_dataset": {"synthetic": {"steps": 2}}}
        (entry,) = load({"datasets": datasets, "attacks": [attack]}, REGISTRY).attacks
        return entry.on("mine").parameters["steps"]

    renamed = {"use": "synthetic", "name": "mine"}
    assert (steps(renamed), steps(renamed, "synthetic")) == (2, 1)


def test_a_field_named_as_a_key_of_the_harness_is_refused():
    class Named(sb.Defense):
        name: str = "small"

        def fit(self, task):
            return task.baseline

    with pytest.raises(sb.InputError, match="'name' is the harness's"):
        load({"datasets": ["synthetic"], "defenses": [Named]}, Registry())


def test_paths_are_relative_to_the_file_that_states_them(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/a.toml").write_text(
        'datasets = [{ use = "table", path = "f.csv", label = "y" }]\n'
        'seeds = [4]\nattacks = ["pgd"]'
    )
    (tmp_path / "b.toml").write_text('extend = "base/a.toml"\nattacks = ["fgsm"]')
    loaded = load(tmp_path / "b.toml", REGISTRY)
    assert str(tmp_path / "base/f.csv") in str(loaded.datasets[0].parameters)
    assert (loaded.name, loaded.seeds, [a.name for a in loaded.attacks]) == ("b", [4], ["fgsm"])


def test_what_is_shared_names_no_folder_of_this_machine(tmp_path):
    paths = [str(tmp_path / "client/monday.csv"), "days/tuesday.csv"]
    loaded = load({"datasets": [{"use": "table", "path": paths, "label": "y"}]}, REGISTRY)
    assert loaded.dump()["datasets"][0]["path"] == ["monday.csv", "days/tuesday.csv"]
    assert loaded.dump(private=True)["datasets"][0]["path"][0] == paths[0]


WORDS = st.sampled_from(
    [
        "use",
        "name",
        "sweep",
        "per_dataset",
        "strategy",
        "budget",
        "exclude",
        "steps",
        "eps",
        "synthetic",
        "pgd",
        "trades",
        "xgboost",
        "eoal",
        "transfer",
        "selectors",
        "",
        "\0",
        "/",
    ]
)
VALUES = st.recursive(
    WORDS | st.integers(-2, 9) | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize(
    "key", ["datasets", "attacks", "selectors", "portfolio", "tracks", "model", "report", "extend"]
)
@given(value=VALUES, entry=st.dictionaries(WORDS, VALUES, max_size=2))
def test_a_damaged_suite_is_refused_or_read_but_never_crashes(key, value, entry):
    base = {"datasets": ["synthetic"], "defenses": ["trades"]}
    for damage in ({key: value}, {"selectors": [{"use": "xgboost"} | entry]}):
        with contextlib.suppress(sb.InputError):
            assert load(base | damage, REGISTRY).datasets
