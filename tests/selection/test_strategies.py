import numpy as np
import pytest
import torch

from sage_bench.evaluation.outcomes import spend
from sage_builtin.strategies import sage_strategies

STRATEGIES = sage_strategies()


def quick(name, **settings):
    kind = STRATEGIES[name]
    return kind(**({"trees": 5} if "trees" in kind.model_fields else {}) | settings)


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("budget", [1, 2, 7, 90, 600])
def test_the_budget_is_spent_exactly(name, budget, experts):
    x, outcomes, _ = experts
    chosen, read = spend(quick(name), x, outcomes, budget)
    assert len(chosen) == budget
    assert read == (len(x) if name == "stratified-random" else budget)


@pytest.mark.parametrize("name", STRATEGIES)
def test_identical_rows_with_one_label_are_no_obstacle(name, make_outcomes):
    outcomes = make_outcomes([0] * 50, [[0, 1]] * 50)
    assert len(spend(quick(name), torch.ones(50, 3), outcomes, 30)[0]) == 30


@pytest.mark.parametrize("name", STRATEGIES)
def test_the_seed_decides_the_choice(name, experts):
    def run(seed):
        np.random.seed(seed)
        return spend(quick(name), *experts[:2], 40)[0].tolist()

    assert run(0) == run(0) != run(1)
