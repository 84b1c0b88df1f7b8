import json
import pickle

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from sage_builtin.selectors import sage_selectors
from sage_builtin.selectors.manhattan import Index

SELECTORS = sage_selectors()
LEARNERS = ["xgboost", "random-forest", "nearest"]


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_finds_each_regions_expert(name, experts):
    x, outcomes, expert = experts
    router = pickle.loads(pickle.dumps(SELECTORS[name]().fit(x, outcomes)))
    fresh = torch.randn(500, 4, requires_grad=True)
    weights = router(fresh)
    assert weights.shape == (500, 5) and weights.unique().tolist() == [0, 1]
    assert (weights.argmax(1) == expert(fresh)).float().mean() > 0.85
    assert router(fresh[:0]).shape == (0, 5)
    assert torch.equal(router(fresh[:1]), weights[:1])


@pytest.mark.parametrize("name", [*LEARNERS, "best-static"])
def test_one_labelled_row_sends_everything_to_its_member(name, experts):
    x, outcomes, expert = experts
    router = SELECTORS[name]().fit(x[:1], outcomes[torch.tensor([0])])
    assert (router(x).argmax(1) == expert(x[:1])).all()


def test_xgboost_keeps_its_threads_without_being_reconfigured_for_each_row(experts, monkeypatch):
    router = pickle.loads(pickle.dumps(SELECTORS["xgboost"](rounds=2).fit(*experts[:2])))
    monkeypatch.delattr("xgboost.Booster.set_param")  # it would double the latency that is reported
    router(experts[0][:1])
    settings = json.loads(router.model.save_config())["learner"]["generic_param"]
    assert int(settings["nthread"]) == torch.get_num_threads()


def test_best_static_weighs_attacks_equally(make_outcomes):
    y = [0, 1] * 5
    first = [0, 1] * 4 + [1, 0]  # perfect under the common attack, useless under the rare one
    second = [0, 1] * 3 + [1, 0] + [0, 1]
    outcomes = make_outcomes(y, list(zip(first, second, strict=True)), [0] * 8 + [1] * 2)
    router = SELECTORS["best-static"]().fit(torch.zeros(10, 1), outcomes)
    assert router(torch.zeros(2, 1)).tolist() == [[0, 1], [0, 1]]


def test_random_draws_evenly_and_anew(experts):
    router = SELECTORS["random"]().fit(*experts[:2])
    x = torch.zeros(200_000, 4)
    assert router.draws == 100
    assert router(x).mean(0).tolist() == pytest.approx([0.2] * 5, abs=0.01)
    assert not torch.equal(router(x), router(x))


@pytest.mark.parametrize("known", [1, 65, 3000])
@pytest.mark.parametrize("grid", [1, 1024])
def test_the_nearest_row_is_brute_forces_ties_included(known, grid):
    def rows(n):  # on a binary grid, so that float32 sums are exact; a coarse one has many ties
        return (np.random.standard_t(3, (n, 5)) * grid).round().astype(np.float32) / grid

    x, queries = rows(known), rows(600)
    expected = cdist(queries, x, "cityblock").argmin(1)
    assert np.array_equal(Index(x).nearest(queries, threads=2), expected)


def test_queries_that_rule_out_few_boxes_still_find_the_nearest_row():
    x, queries = (np.random.randint(4, size=(n, 30)).astype(np.float32) for n in (5000, 300))
    assert np.array_equal(Index(x).nearest(queries), cdist(queries, x, "cityblock").argmin(1))


def test_the_nearest_row_is_that_of_float32_sums_in_column_order():
    """Rows that are shuffles of one another differ in distance by rounding alone."""
    x = np.random.default_rng(0).permuted(np.tile(np.random.rand(70), (2000, 1)), axis=1)
    x, queries = x.astype(np.float32), -np.random.rand(50, 1).astype(np.float32).repeat(70, 1)
    expected = [abs(x - query).cumsum(1)[:, -1].argmin() for query in queries]
    assert Index(x).nearest(queries).tolist() == expected


def test_rows_that_a_sample_cannot_tell_apart_are_still_indexed():
    x = np.zeros((1000, 12), np.float32)
    x[np.arange(1000)[:, None] >> np.arange(12) & 1 == 1] = -0.0
    x[777] = 1
    assert Index(x).nearest(x[[5, 777]]).tolist() == [0, 777]


@pytest.mark.parametrize("name", LEARNERS)
def test_a_router_classifies_identical_rows_once(name, experts, monkeypatch):
    x, outcomes, _ = experts
    router, again = SELECTORS[name]().fit(x, outcomes), torch.randint(40, (500,))
    expected, asked, classify = torch.cat([router(x[[i]]) for i in range(40)]), [], router.classify
    monkeypatch.setattr(router, "classify", lambda rows: asked.append(len(rows)) or classify(rows))
    assert torch.equal(router(x[again]), expected[again])
    assert asked == [len(again.unique())]
