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


def test_a_lead_of_one_row_with_each_seed_is_no_win():
    """In balanced accuracy a row's worth varies a little with the split."""
    theirs = Estimate(np.array([0.8, 0.7, 0.9]))
    ours = Estimate(theirs.values + 0.5 / np.array([896, 901, 899]), grain=1 / 2000)
    gap = ours - theirs
    assert stats.ttest_rel(ours.values, theirs.values).pvalue < 0.001
    assert not ours.beats(theirs) and gap.margin > gap.mean


def test_scores_that_print_alike_share_a_place_and_noise_only_widens_the_range():
    scores = estimates(
        top=[0.877, 0.878, 0.879],
        noisy=[0.8321, 0.8521, 0.8721],
        steady=[0.851, 0.852, 0.853],
        last=[0.5, 0.51, 0.5],
    )
    expected = {"top": (1, 1, 2), "noisy": (2, 1, 3), "steady": (2, 2, 3), "last": (4, 4, 4)}
    assert ranks(scores) == expected


@given(st.lists(st.lists(st.floats(0, 1), min_size=3, max_size=3), min_size=2, max_size=6))
def test_places_follow_the_printed_scores_and_lie_in_their_ranges(values):
    scores = estimates(**{str(i): seeds for i, seeds in enumerate(values)})
    found = ranks(scores)
    printed = [float(str(scores[name]).split()[0]) for name in found]
    places = stats.rankdata(np.negative(printed), method="min")
    assert [rank.place for rank in found.values()] == list(places)
    assert all(rank.best <= rank.place <= rank.worst for rank in found.values())
