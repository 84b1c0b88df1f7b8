import pickle

import numpy as np
import pandas as pd
import pytest
from xgboost import XGBClassifier

import sage_bench as sb
from sage_bench.cli import main
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_bench.evaluation import stages
from sage_bench.guard.export import export
from sage_builtin.defenses.own_model.defense import OwnModel

PLUGIN = """
import numpy as np
import torch
import sage_bench as sb

class Net(torch.nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.inner, self.last = torch.nn.Linear(width, width), torch.nn.Linear(width, classes)
    def forward(self, x):
        return self.last(x + torch.nn.functional.gelu(self.inner(x)).view(len(x), x.shape[1]))

class Residual(sb.Defense):
    def fit(self, task):
        return task.fit(Net(task.space.width, len(task.classes)))

class Detour(torch.nn.Module):
    def forward(self, x):
        return torch.from_numpy(np.asarray(x.tolist(), np.float32).reshape(x.shape))

class Opaque(sb.Defense):
    def fit(self, task):
        return torch.nn.Sequential(Detour(), task.baseline)

@sb.hookimpl
def sage_defenses():
    return {"residual": Residual, "opaque": Opaque}
"""


@pytest.fixture(scope="session")
def make_flows():
    """Rows with all that encoding loses: tiny steps beside huge values, gaps, rare categories."""

    def make(rows=1200, seed=0):
        random = np.random.default_rng(seed)
        y = random.integers(3, size=rows)
        tiny = random.integers(1, 4, rows) + 2 * y
        rare = [f"r{k}" for k in random.integers(100, size=rows) * 3 + y]
        return pd.DataFrame(
            {
                "Flow ID": np.arange(rows),
                "Duration": np.where(random.random(rows) < 0.2, 10**9, tiny),
                "Bytes/s": np.where(random.random(rows) < 0.1, np.nan, random.gamma(1 + y, 1e3)),
                "size": random.normal(y, 1),
                "proto": np.where(
                    random.random(rows) < 0.3, rare, random.choice(["tcp", "udp"], rows)
                ),
                "class": np.array(["normal", "dos", "=scan()"])[y],
            }
        )

    return make


@pytest.fixture(scope="session")
def folder(tmp_path_factory, make_flows):
    """A finished run of each kind of system, with its data and cache."""
    folder = tmp_path_factory.mktemp("guard")
    make_flows().to_csv(folder / "flows.csv", index=False)
    (folder / "plugin.py").write_text(PLUGIN)
    members = ["feature-squeezing", {"use": "forest", "trees": 10}, "gradient-boosting", "residual"]
    suite = {
        "datasets": [{"use": "table", "path": str(folder / "flows.csv"), "label": "class"}],
        "attacks": ["fgsm"],
        "defenses": [*members, "gaussian-noise", "opaque", {"use": "certified", "ramps": 20}],
        "portfolio": ["none", "feature-squeezing", "forest", "gradient-boosting", "residual"],
        "selectors": [
            {"use": "xgboost", "name": "sage", "rounds": 10},
            {"use": "random-forest", "trees": 10},
            {"use": "random", "draws": 2},
            {"use": "competence", "steps": 20},
            *("nearest", "best-static"),
        ],
        "model": {"hidden": [12], "epochs": 3, "learning_rate": 0.03},
        "tracks": {"transfer": {"test_eps": [0.2]}},
    }
    results = sb.run(
        suite, out=folder / "run", cache_dir=folder / "cache", plugins=[folder / "plugin.py"]
    )
    assert not results.failures
    return folder


@pytest.fixture(scope="session")
def sage(folder):
    export(folder / "run", "sage", folder / "sage.guard")
    return folder / "sage.guard"


@pytest.fixture
def command(capsys):
    """Runs a command, and gives its exit status with what it printed on either stream."""

    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        printed = capsys.readouterr()
        return ended.value.code, printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def make_log():
    """Rows with no gap, in which only `sent` tells an attack."""

    def make(rows, seed=0):
        random = np.random.default_rng(seed)
        attack = random.random(rows) < 0.4
        return pd.DataFrame(
            {
                "ts": 1.7e9 + np.arange(rows) / 4,
                "uid": [f"C{k:08x}" for k in random.integers(2**32, size=rows)],
                "proto": random.choice(["tcp", "udp"], rows),
                "sent": random.integers(100, 900, rows) + 4000 * attack,
                "packets": random.integers(1, 9, rows),
                "duration": random.random(rows).round(4),
                "label": np.where(attack, "attack", "normal"),
            }
        )

    return make


@pytest.fixture(scope="session")
def guard_of(tmp_path_factory):
    """Gives the guard of the undefended net on a file, in its run's folder."""

    def train(path, **settings):
        folder = tmp_path_factory.mktemp("run")
        table = {"use": "table", "path": str(path), "label": "label"} | settings
        model = {"hidden": [8], "epochs": 20, "learning_rate": 0.03, "batch_size": 64}
        sb.run({"datasets": [table], "model": model}, out=folder, cache_dir=folder / "cache")
        export(folder, "none", folder / "guard")
        return folder / "guard"

    return train


@pytest.fixture(scope="session")
def plain_guard(guard_of, make_log, tmp_path_factory):
    make_log(600).to_csv(path := tmp_path_factory.mktemp("log") / "flows.csv", index=False)
    return guard_of(path)


@pytest.fixture(scope="session")
def adopt():
    def adopt(rows, unfold=(), **settings):
        """The test rows' raw cells, the model's answers to them, and its detector and split."""
        data = label(sb.Table(rows, "class", "normal", {"Flow ID": "an identifier"}, unfold=unfold))
        parts = split(data)
        detector = stages.adopt(OwnModel(**settings), data, parts, sb.Model(), "cpu")
        detector = pickle.loads(pickle.dumps(detector))
        answers = np.array(parts.classes)[sb.predict(detector, parts.test.x)]
        return rows.iloc[parts.test.source], answers, detector, parts

    return adopt


@pytest.fixture(scope="session")
def trained():
    def trained(path, x, y, **settings):
        model = XGBClassifier(
            **{"n_estimators": 12, "n_jobs": 1, "enable_categorical": True} | settings
        )
        model.fit(x, np.unique(y, return_inverse=True)[1]).save_model(path)
        return model

    return trained
