import numpy as np
import pytest
import torch
from torch import nn
from xgboost import XGBClassifier

import sage_bench as sb
from sage_bench import testing
from sage_bench.engine.checks.trial import problem
from sage_bench.plugins.registry import Registry
from sage_builtin.defenses.own_model.defense import OwnModel

REGISTRY = Registry()
BUILT_IN = [
    method
    for methods in REGISTRY.methods.values()
    for method in methods.values()
    if method.package == "sage-bench"
    and method.name not in ("table", "model")  # they read files, which their own tests write
]
REQUIRED = {
    "art": {"attack": "MomentumIterativeMethod", "arguments": {"max_iter": 3}},
    "torchattacks": {"attack": "MIFGSM", "arguments": {"steps": 3}},
    "art-preprocessor": {"preprocessor": "ThermometerEncoding"},
}


@pytest.mark.parametrize("method", BUILT_IN, ids=lambda method: method.name)
def test_every_built_in_passes(method, request):
    real = method.kind == "datasets" and not method.cls.generated
    instance = method.cls(**REQUIRED.get(method.name, {}))
    testing.check(instance, request.getfixturevalue("data_dir") if real else None)


def test_a_saved_model_passes(tmp_path):
    """A saved model has one number of classes, so there is one for each problem."""
    checks = {}
    for classes in (2, 3, 7):
        data, path = problem(classes).table, tmp_path / f"{classes}.json"
        numbers = data.table.frame.select_dtypes("number")
        XGBClassifier(n_estimators=4, n_jobs=1).fit(numbers, data.y).save_model(path)
        saved = OwnModel(path=path, classes=data.classes)
        checks[classes] = {check.name: check for check in testing.checks(saved, registry=REGISTRY)}
    for name in checks[3]:
        checks[{"two-classes": 2, "many-classes": 7}.get(name, 3)][name]()


def test_parameters_are_given_with_set(cli, tmp_path):
    path = tmp_path / "f.csv"
    path.write_text("size,y\n" + "".join(f"{i * 37 % 101 / 7},c{i % 2}\n" for i in range(100)))
    assert cli("check", "table").status == 2
    assert cli("check", "table", "--set", f"path={path}", "--set", "label='y'").status == 0


class Wrapped(nn.Module):
    def __init__(self, net, how):
        super().__init__()
        self.net, self.how = net, how

    def forward(self, x):
        return self.how(self.net, x)


def defense(how):
    class Faulty(sb.Defense):
        def fit(self, task):
            return Wrapped(task.baseline, how)

    return Faulty


def attack(how):
    class Faulty(sb.Attack):
        def perturb(self, detector, x, y, threat):
            return how(detector, x, y, threat)

    return Faulty


def strategy(how):
    class Faulty(sb.Strategy):
        def choose(self, pool, ask, budget):
            return how(pool, ask, budget)

    return Faulty


def selector(router):
    class Faulty(sb.Selector):
        def fit(self, x, outcomes):
            return router

    return Faulty


def backward(detector, x, y, threat):
    detector(x).sum().backward()
    return threat.project(x + 1, x)


def normalised(detector, x, y, threat):
    gradient = sb.slope(detector, x, sb.margin(y)).gradient
    return x + gradient / gradient.norm(dim=1, keepdim=True)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("shapes", defense(lambda net, x: net(x)[:, :1])),
        ("many-classes", defense(lambda net, x: net(x)[:, :3])),
        ("finite-output", defense(lambda net, x: net(x).log())),
        ("one-row", defense(lambda net, x: net(x).squeeze())),
        ("same-seed", defense(lambda net, x: net(x) + np.random.default_rng().random())),
        ("batch-independence", defense(lambda net, x: net(x - x.mean(0)))),
        ("batch-independence", defense(lambda net, x: net(x - x.mean(0) + torch.randn_like(x)))),
        ("inputs-unchanged", defense(lambda net, x: net(x.clamp_(-1, 1)))),
        ("budget-respected", attack(lambda d, x, y, threat: x + threat.eps)),
        ("moves-rows", attack(lambda d, x, y, threat: x)),
        ("inputs-unchanged", attack(backward)),
        ("finite-output", attack(normalised)),
        ("batch-independence", attack(lambda d, x, y, t: t.project(x + x.mean(0), x))),
        ("budget-respected", strategy(lambda pool, ask, budget: ask(np.arange(len(pool))))),
        ("budget-respected", strategy(lambda pool, ask, budget: np.arange(budget))),
        ("shapes", selector(lambda x: -torch.ones(len(x), 3))),
    ],
)
def test_each_fault_fails_its_check(name, method):
    (check,) = (one for one in testing.checks(method, registry=REGISTRY) if one.name == name)
    with pytest.raises(testing.CheckError) as failed:
        check()
    assert "It raised" not in str(failed.value)
