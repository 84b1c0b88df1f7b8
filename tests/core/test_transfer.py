import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as truth

import sage_bench as sb
from sage_bench.evaluation.sample import Sample
from sage_builtin.tracks.replays import oracle, replay


def plain_sample(x, y, classes):
    """Rows of which no two count as duplicates."""
    n, counts = len(y), np.bincount(y, minlength=classes)
    return Sample(x, y, torch.arange(n), n, np.ones(n), np.arange(n), 0 * counts, counts, 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_scores_equal_scikit_learns(pairs):
    y, answers = np.array(pairs).T
    ours = plain_sample(torch.zeros(len(y), 1), torch.from_numpy(y), 4).scores(answers)
    assert ours["macro_f1"] == pytest.approx(truth.f1_score(y, answers, average="macro"))
    assert ours["accuracy"] == pytest.approx(truth.accuracy_score(y, answers))
    assert ours["balanced_accuracy"] == pytest.approx(truth.balanced_accuracy_score(y, answers))
    if y.any():
        assert ours["detection_rate"] == pytest.approx(np.mean(answers[y > 0] > 0))
    if not y.all():
        assert ours["false_alarm_rate"] == pytest.approx(np.mean(answers[y == 0] > 0))


class Column(torch.nn.Module):
    """Answers with the class that one column of the row holds."""

    def __init__(self, index):
        super().__init__()
        self.index = index

    def forward(self, x):
        return torch.nn.functional.one_hot(x[:, self.index].long(), 2).float()


@pytest.fixture
def rows():
    return plain_sample(torch.randint(2, (200, 3)).float(), torch.randint(2, (200,)), 2)


def test_the_oracle_is_right_exactly_when_a_member_is(rows):
    members = [replay(Column(k), "a", [0.1], [rows]) for k in (0, 1)]
    (record,) = oracle(members, [rows]).records
    either = (rows.x[:, :2] == rows.y[:, None]).any(1)
    assert record["accuracy"] == pytest.approx(either.float().mean().item())


def test_a_selector_has_pooled_scores_and_equation_5(rows):
    routed = sb.Routed(Column(2), {"a": Column(0), "b": Column(1)})
    (record,) = replay(routed, "a", [0.1], [rows]).records
    route = rows.x[:, 2].long()
    answers = rows.x.gather(1, route[:, None])[:, 0]
    assert record["macro_f1"] == pytest.approx(truth.f1_score(rows.y, answers, average="macro"))
    parts = [
        on.float().mean().item() * truth.f1_score(rows.y[on], answers[on], average="macro")
        for on in (route == 0, route == 1)
    ]
    assert record["eq5"] == pytest.approx(sum(parts))


@pytest.mark.parametrize("router", [Column(2), lambda x: x[:, :2] + 2 * x[:, 2:] * x[:, :1] + 0.1])
def test_a_selector_is_scored_on_the_answers_that_it_gives(rows, router):
    routed = sb.Routed(router, {"a": torch.nn.Linear(3, 2), "b": Column(1)})
    (record,) = replay(routed, "a", [0.1], [rows]).records
    assert (
        record["confusion"] == truth.confusion_matrix(rows.y, sb.predict(routed, rows.x)).tolist()
    )


def test_every_system_is_scored_under_every_attack(reference):
    table = reference.frame().pivot(index="system", columns="attack", values="accuracy")
    systems = {"none", "pgd-at", "gaussian-noise", "sage", "best-static", "oracle"}
    assert (set(table.index), set(table.columns)) == (systems, {"clean", "fgsm", "pgd"})
    assert table.loc["none", "fgsm"] < table.loc["none", "clean"]
    assert (table.loc["oracle"] >= table.loc[["pgd-at", "gaussian-noise"]].max()).all()
    (sage,) = (detail for detail in reference.details if detail.system == "sage")
    assert sage.labels_read == round(sage.pool / 2)


@pytest.mark.parametrize(("track", "shared"), [("transfer", False), ("published", True)])
def test_who_sees_which_source_rows(track, shared):
    seen = {}

    def note(who, x):
        seen.setdefault(who, set()).update(map(bytes, x.numpy()))

    class Spy(sb.Defense):
        def fit(self, task):
            note("defense", torch.cat([task.train.x, task.validation.x]))
            seen["trained for categories"] = bool(task.threat(0.1).mutable[-1])
            return task.baseline

    class Watch(sb.Attack):
        def perturb(self, detector, x, y, threat):
            note(threat.eps, x)
            return x + 1

    class Peek(sb.Selector):
        def fit(self, x, outcomes):
            note("selector", outcomes.sources.x)
            moved = (x - outcomes.sources.x[outcomes.origin]).abs()
            seen["moved"] = moved.max().item(), moved[:, -1].max().item()
            return lambda rows: torch.ones(len(rows), 1)

    suite = {"datasets": [{"use": "synthetic", "max_rows": 800}], "model": {"epochs": 1}}
    suite |= {"attacks": [Watch], "defenses": [Spy], "selectors": [Peek]}
    assert not sb.run(suite, tracks=[track]).failures
    assert not seen["defense"] & (seen[0.3] | seen["selector"])
    assert bool(seen["selector"] & seen[0.3]) == shared
    assert seen["trained for categories"] == shared
    assert seen["moved"] == pytest.approx((0.1, 0.1 if shared else 0), abs=1e-5)


def test_an_attack_that_moves_no_row_is_a_failure_not_a_score(suite):
    class Idle(sb.Attack):
        def perturb(self, detector, x, y, threat):
            return x

    with pytest.warns(UserWarning, match="moved no row"):
        results = sb.run({"extend": str(suite), "attacks": ["fgsm", Idle], "selectors": []})
    assert set(results.frame().attack) == {"clean", "fgsm"}
