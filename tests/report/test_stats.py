import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sage_bench.report.stats import Estimate, ranks, winner


def estimates(**values):
    return {name: Estimate(np.array(seeds)) for name, seeds in values.items()}


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_interval_and_paired_test_are_scipys(seeds):
    a, b = np.random.default_rng(seeds).uniform(size=(2, seeds))
    low, high = stats.ttest_1samp(a, 0).confidence_interval()
    assert Estimate(a).margin == pytest.approx(100 * (high - low) / 2)
    assert (Estimate(a) - Estimate(b)).p == pytest.approx(stats.ttest_rel(a, b).pvalue)


def test_pairing_sees_a_small_lead_through_noisy_seeds():
    assert winner(estimates(a=[0.61, 0.811, 0.709], b=[0.60, 0.80, 0.70])) == "a"


@pytest.mark.parametrize(
    "scores",
    [
        {"a": [0.9], "b": [0.1]},
        {"a": [0.9, 0.7, 0.8], "b": [0.7, 0.8, 0.75]},
        {"a": [0.1 + 0.2] * 3, "b": [0.3] * 3},
        {"a": [0.9, 0.9, 0.9], "b": [0.8, 0.81, 0.8], "noisy": [1.0, 0.2, 0.6]},
        {"a": [0.9, 0.9, 0.9]},
    ],
)
def test_no_winner_unless_it_is_separated_from_every_rival(scores):
    assert winner(estimates(**scores)) is None


def test_ties_share_a_rank_and_the_next_rank_skips():
    scores = estimates(c=[0.5, 0.51, 0.5], a=[0.9, 0.8, 0.85], b=[0.82, 0.87, 0.85])
    assert ranks(scores) == {"a": 1, "b": 1, "c": 3}
    assert ranks(estimates(a=[0.9], b=[0.9], c=[0.899])) == {"a": 1, "b": 1, "c": 3}


@given(st.lists(st.lists(st.floats(0, 1), min_size=3, max_size=3), min_size=2, max_size=6))
def test_a_rank_is_never_shared_with_a_system_that_it_beats(values):
    scores = estimates(**{str(i): seeds for i, seeds in enumerate(values)})
    places = ranks(scores)
    for a in scores:
        for b in scores:
            if scores[a].beats(scores[b]) and scores[a].mean - scores[b].mean > 1e-6:
                assert places[a] < places[b]
