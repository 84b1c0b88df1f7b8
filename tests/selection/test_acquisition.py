import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from scipy.stats import entropy
from sklearn.ensemble import RandomForestClassifier

import sage_bench as sb
from sage_builtin.strategies import spread
from sage_builtin.strategies.batch_mode import BatchMode
from sage_builtin.strategies.density_weighted import DensityWeighted, density
from sage_builtin.strategies.eoal import Eoal, centres, closed_set_entropy, distance_entropy
from sage_builtin.strategies.forest import Forest
from sage_builtin.strategies.rounds import Round
from sage_builtin.strategies.sampling import stratified, top
from sage_builtin.strategies.uncertainty import Uncertainty


def rows(n, d=4):
    return np.random.randn(n, d).astype(np.float32)


def one_at_a_time(x, taken, size, merit=lambda distance: distance):
    picked = list(range(taken))
    for _ in range(size):
        merits = merit(cdist(x, x[picked]).min(1))
        merits[picked] = -np.inf
        picked.append(merits.argmax())
    return picked[taken:]


@pytest.fixture
def now():
    """A round in which the label is the sign of the first column, and 100 rows are labelled."""
    x = rows(500)
    forest = Forest(x[:100], 2 * (x[:100, 0] > 0), 3, trees=20, depth=12, rows=100)
    return Round(np.arange(100, 500), forest, sb.Pool(x, 3, np.zeros(500, int)), np.arange(100))


def test_probabilities_are_scikit_learns_padded_with_zeros():
    x, labels, fresh = rows(200), np.random.choice([1, 3], 200), rows(5000)
    np.random.seed(1)
    ours = Forest(x, labels, 5, trees=7, depth=4, rows=200).probabilities(fresh)
    np.random.seed(1)
    theirs = RandomForestClassifier(7, max_depth=4).fit(x, labels).predict_proba(fresh)
    assert np.allclose(ours[:, [1, 3]], theirs, atol=1e-6)
    assert not ours[:, [0, 2, 4]].any()


def test_features_at_full_rank_keep_the_distances_between_one_hot_leaves(now):
    x = now.x[:20]
    features = now.forest.average(x, now.forest.projection(x, 32))
    differing = pdist(now.forest.leaves(x), "hamming") * 20
    assert np.allclose(pdist(features), np.sqrt(2 * differing), atol=1e-3)


def test_closed_set_entropy_is_equation_1():
    p = torch.rand(50, 11)
    assert np.allclose(closed_set_entropy(p), entropy([p, 1 - p], base=2).mean(1), atol=1e-6)
    assert not closed_set_entropy(torch.eye(4)).any()
    assert closed_set_entropy(torch.full((1, 4), 0.5)) == pytest.approx(1)


def test_distance_entropy_is_equations_2_and_3():
    distances = torch.rand(50, 11)
    expected = entropy(np.exp(-distances.numpy() / 0.3), base=11, axis=1)
    assert np.allclose(distance_entropy(distances, 0.3), expected, atol=1e-6)
    assert np.allclose(distance_entropy(torch.ones(3, 5)), 1)
    assert not distance_entropy(torch.ones(3, 1)).any()
    assert np.allclose(distance_entropy(distances), distance_entropy(100 * distances), atol=1e-4)


def test_there_are_no_more_centres_than_distinct_rows():
    assert sorted(centres(torch.eye(2).repeat(20, 1), 5).round().tolist()) == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "strategy",
    [Uncertainty(), Uncertainty(measure="entropy"), DensityWeighted(), Eoal(distance_weight=0)],
)
def test_picks_gather_at_the_boundary(strategy, now):
    assert abs(now.x[strategy.pick(now, 10), 0]).mean() < 0.5 * abs(now.x[:, 0]).mean()


def test_eoal_avoids_rows_between_clusters(now):
    def picks(weight):
        np.random.seed(0)
        return now.x[Eoal(distance_weight=weight, candidates=1).pick(now, 40)]

    assert now.forest.doubt(picks(-100)).mean() < now.forest.doubt(picks(100)).mean()


def test_density_is_mean_similarity_and_beta_0_is_uncertainty(now):
    x, others = rows(600), rows(40)
    assert np.allclose(density(x, others), (1 / (1 + cdist(x, others))).mean(1), atol=1e-5)
    np.random.seed(0)
    weighted = DensityWeighted(beta=0).pick(now, 30)
    np.random.seed(0)
    assert np.array_equal(weighted, Uncertainty().pick(now, 30))


def test_batch_mode_is_the_ranked_loop(now):
    doubt = now.forest.doubt(now.pool.x)
    expected = one_at_a_time(now.pool.x, 100, 40, lambda d: 0.8 * (1 - 1 / (1 + d)) + 0.2 * doubt)
    assert (BatchMode().pick(now, 40) + 100).tolist() == expected


def test_farthest_first_is_exact_on_few_rows():
    x = rows(400) + 100
    assert spread.farthest_first(x, 1, 80).tolist() == one_at_a_time(x, 1, 80)


@pytest.mark.parametrize(("taken", "size"), [(1, 300), (400, 30)])
def test_farthest_first_by_cells_covers_nearly_as_well(taken, size, monkeypatch):
    def uncovered(picked):
        return cdist(x, x[[*range(taken), *picked]]).min(1).max()

    monkeypatch.setattr(spread, "EXACT", 0)
    x = rows(1501)
    picked = spread.farthest_first(x, taken, size)
    assert len(set(picked)) == size and picked.min() >= taken
    assert uncovered(picked) < 1.2 * uncovered(one_at_a_time(x, taken, size))


def test_stratified_takes_one_of_each_and_then_equal_shares():
    groups = np.repeat([5, 2, 9], [900, 99, 1])
    assert sorted(groups[stratified(groups, 3)]) == [2, 5, 9]
    assert np.bincount(groups[stratified(groups, 101)])[[5, 2, 9]].tolist() == [90, 10, 1]


def test_ties_are_broken_at_random():
    picked = top(np.r_[np.zeros(1000), 1], 100)
    assert picked[0] == 1000 and 400 < picked[1:].mean() < 600
