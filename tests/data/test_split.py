"""Splitting and encoding."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sage_bench as sb
from sage_bench.data import space, threads
from sage_bench.data.split import split
from sage_bench.data.table import label


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "a": random.integers(30, size=3000),
            "b": random.integers(20, size=3000) / 4,
            "proto": random.choice(["tcp", "udp"], 3000),
            "label": random.choice(["x", "y", "z"], 3000, p=[0.7, 0.2, 0.1]),
        }
    )


def sides(parts):
    return [parts.train, parts.validation, parts.selection, parts.test]


def test_every_row_is_dealt_once_and_twins_stay_together(frame):
    parts = split(label(sb.Table(frame, "label")))
    assert sorted(np.concatenate([side.source for side in sides(parts)])) == list(range(3000))
    distinct = [len(side.x.unique(dim=0)) for side in sides(parts)]
    assert sum(distinct) == len(frame.drop_duplicates(["a", "b", "proto"]))
    assert (parts.overlap, parts.distinct) == (0, distinct[-1])
    assert [len(side) / 3000 for side in sides(parts)] == pytest.approx(
        [0.7, 0.1, 0.1, 0.1], abs=0.01
    )


@pytest.mark.parametrize("count", [1, 3])
def test_encoding_equals_scikit_learn_fitted_on_training_rows(frame, monkeypatch, count):
    monkeypatch.setattr(space, "BLOCK", 64)
    monkeypatch.setattr(threads.pa, "cpu_count", lambda: count)
    parts = split(label(sb.Table(frame, "label")))
    train, test = frame.iloc[parts.train.source], frame.iloc[parts.test.source]
    expected = [
        StandardScaler().fit(train[["a", "b"]]).transform(test[["a", "b"]]),
        OneHotEncoder(sparse_output=False).fit(train[["proto"]]).transform(test[["proto"]]),
    ]
    np.testing.assert_allclose(parts.test.x, np.hstack(expected), atol=1e-6)


def test_a_flood_of_twins_does_not_crowd_other_rows_out_of_training():
    frame = pd.DataFrame(
        {"a": [0] * 5000 + list(range(1, 2001)), "label": ["x"] * 6000 + ["y"] * 1000}
    )
    parts = split(label(sb.Table(frame, "label")))
    assert [len(side.x[side.y == 0].unique()) for side in sides(parts)] == [701, 100, 100, 100]


def test_four_groups_fill_the_four_parts(frame):
    frame["a"] = np.arange(3000)
    parts = split(label(sb.Table(frame, "label", group=np.arange(3000) % 4)))
    assert [len(side) for side in sides(parts)] == [750] * 4


def test_a_class_of_one_row_only_trains(frame):
    frame.loc[0, ["a", "label"]] = [99, "alone"]
    assert 0 in split(label(sb.Table(frame, "label"))).train.source


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_a_class_of_a_few_rows_is_trained_on_and_tested(frame, rows):
    frame.loc[: rows - 1, ["a", "label"]] = [[99 + i, "few"] for i in range(rows)]
    parts = split(label(sb.Table(frame, "label")))
    assert min(parts.train.source) < rows
    assert min(parts.test.source) < rows


def test_gaps_constants_and_unseen_categories():
    train = pd.DataFrame({"n": [1, 3, 3, np.nan], "k": 5.0, "c": ["a", "b", "a", "b"]})
    fitted = sb.Space.fit(train, ["n", "k", "c"])
    x = fitted.encode(pd.DataFrame({"n": [np.inf, 3], "k": 5.0, "c": ["new", "b"]}))
    assert fitted.columns == ["n", "k", "n is missing", "c=a", "c=b"]
    assert x[0, 0] == x[1, 0]
    assert x[:, 1:].tolist() == [[0, 1, 0, 0], [0, 0, 0, 1]]


def test_a_new_value_in_a_constant_column_is_muted_but_not_lost():
    fitted = sb.Space.fit(pd.DataFrame({"k": [0.1] * 7}), ["k"])
    x = fitted.encode(pd.DataFrame({"k": [0.1, 50_000]}))
    assert abs(x).max() < 1e-6
    assert fitted.decode(x)["k"].tolist() == pytest.approx([0.1, 50_000])
    assert not sb.Threat.of(fitted, 0.1).mutable.any()


def test_many_distinct_texts_do_not_become_many_columns():
    frame = pd.DataFrame(
        {"c": np.arange(50_000).astype(str), "d": (np.arange(50_000) % 200).astype(str)}
    )
    assert sb.Space.fit(frame, ["c", "d"]).width == space.MAX_CATEGORIES
