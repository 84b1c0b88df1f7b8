import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

import sage_bench as sb
from sage_bench.evaluation.outcomes import Labeller, spend


def strategy(choose, **attributes):
    return type("Cheat", (sb.Strategy,), {"choose": staticmethod(choose), **attributes})()


def test_scores_are_scikit_learns_macro_f1(make_outcomes):
    y, answers = torch.randint(4, (300,)), torch.randint(4, (300, 3))
    attack = 2 * torch.randint(2, (300,)) + 3
    expected = [
        [f1_score(y[attack == a], answers[attack == a, k], average="macro") for k in range(3)]
        for a in (3, 5)
    ]
    assert np.allclose(make_outcomes(y, answers, attack).scores, expected)


def test_best_is_the_top_scorer_among_those_that_are_right(make_outcomes):
    y = [0, 1, 0, 1, 0, 1]
    answers = [[0, 0, 0], [0, 1, 1], [1, 0, 0], [1, 0, 0], [1, 1, 1], [0, 1, 1]]
    # Members 1 and 2 tie above member 0, which alone gets row 3 right. None gets row 4.
    assert make_outcomes(y, answers).best.tolist() == [1, 1, 1, 0, 1, 1]


def test_members_can_be_ranked_within_each_attack(make_outcomes):
    y, attack = [0, 1, 0, 0, 1, 0, 1], [4, 4, 4, 7, 7, 7, 7]
    answers = [[0, 0], [1, 0], [0, 1], [0, 0], [0, 1], [0, 0], [1, 1]]
    assert make_outcomes(y, answers, attack).best.tolist() == [0, 0, 0, 0, 1, 0, 0]
    separate = make_outcomes(y, answers, attack, rank_per_attack=True)
    assert separate.best.tolist() == [0, 0, 0, 1, 1, 1, 1]


def test_a_subset_holds_nothing_of_the_other_rows(experts):
    x, outcomes, _ = experts
    index = torch.tensor([9, 2, 500])
    part = outcomes[index]
    assert len(part.sources) == 3
    assert torch.equal(part.sources.x[part.origin], x[index])
    assert torch.equal(part.correct, outcomes.correct[index])


def test_a_label_depends_on_revealed_rows_alone(make_outcomes):
    outcomes = make_outcomes([0, 1, 0, 1], [[0, 0], [0, 1], [1, 0], [0, 1]])
    ask = Labeller(outcomes, 2)
    assert ask([0]).tolist() == [0]  # a tie, which the hidden rows would settle for member 1
    assert ask([1, 0, 1]).tolist() == [1, 1, 1]
    assert ask([]).tolist() == []
    assert ask.revealed.sum() == 2


def test_a_refused_request_reveals_and_costs_nothing(experts):
    ask = Labeller(experts[1], 3)
    ask([0, 1])
    with pytest.raises(sb.MethodError, match="asked for 4 labels; its budget is 3"):
        ask([2, 3])
    assert ask.revealed.sum() == 2


def peek(pool, ask, budget):
    return np.array([row for row in range(len(pool)) if ask([row])[0] == 1][:budget])


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (peek, "budget is 10"),
        (lambda pool, ask, budget: np.arange(budget), "never asked"),
        (lambda pool, ask, budget: (ask([0]), np.arange(budget + 1))[1], "chose 11 rows"),
        (lambda pool, ask, budget: [], "chose 0 rows"),
        (lambda pool, ask, budget: None, "list of integers"),
        (lambda pool, ask, budget: ask([-1]), "from 0 to 599"),
        (lambda pool, ask, budget: ask([600]), "from 0 to 599"),
        (lambda pool, ask, budget: ask([0.5]), "list of integers"),
        (lambda pool, ask, budget: ask(np.ones(600, bool)), "list of integers"),
    ],
)
def test_cheats_and_mistakes_are_caught(choose, message, experts):
    with pytest.raises(sb.MethodError, match=message):
        spend(strategy(choose), *experts[:2], 10)


def test_labels_read_and_thrown_away_are_counted(experts):
    wasteful = strategy(lambda pool, ask, budget: (ask(np.arange(8)), [3, 3, 1])[1])
    chosen, read = spend(wasteful, *experts[:2], 10)
    assert (chosen.tolist(), read) == ([1, 3], 8)
    assert spend(strategy(peek, reads_all_labels=True), *experts[:2], 10)[1] == 600


def test_a_strategy_cannot_change_what_its_labels_come_from(experts):
    def scribble(pool, ask, budget):
        pool.attack[:] = 0
        ask([0])
        return [0]

    x, outcomes, _ = experts
    spend(strategy(scribble), x, outcomes, 1)
    assert outcomes.attack.any()


def test_spending_labels_copies_no_features(experts, monkeypatch):
    x, outcomes, _ = experts
    monkeypatch.delattr(sb.Rows, "__getitem__")

    def choose(pool, ask, budget):
        assert np.shares_memory(pool.x, x.numpy())
        return (ask(np.arange(budget)), np.arange(budget))[1]

    assert spend(strategy(choose), x, outcomes, 10)[1] == 10


@pytest.mark.parametrize("separate", [False, True])
def test_labels_are_right_beyond_one_batch(make_outcomes, separate):
    y, answers = torch.randint(3, (40_000,)), torch.randint(3, (40_000, 4))
    line = torch.randint(3, (40_000,))
    outcomes = make_outcomes(y, answers, 2 * line + 1, rank_per_attack=separate)
    merit = outcomes.scores[line] if separate else outcomes.scores.mean(0)
    expected = (2 * (answers == y[:, None]) + merit).argmax(1).numpy()
    asked = np.random.permutation(len(y))
    assert np.array_equal(Labeller(outcomes, len(y))(asked), expected[asked])
