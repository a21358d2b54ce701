"""Rows and columns are matched by name, and copies stay together."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fit_jax.data.copies import together
from fit_jax.data.forms import NamedMatrix, as_pandas
from fit_jax.data.names import aligned, with_columns
from fit_jax.frames import Frames

RNG = np.random.default_rng(0)


def labels(x_index, y_index):
    y = pd.Series(range(len(y_index)), y_index)
    return aligned(pd.DataFrame({"a": 0}, x_index), "y", y).tolist()


@pytest.mark.parametrize(
    ("x_index", "y_index", "expected"),
    [
        (list("abc"), list("cab"), [1, 2, 0]),
        (list("bab"), list("abz"), [1, 0, 1]),
        (["7", "9"], [9, 7], [1, 0]),
        ([2, 0, 1], [1, 2, 0], [1, 2, 0]),
        (range(3), pd.Index([2, 0, 1], name="id"), [1, 2, 0]),
        (list("abc"), range(3), [0, 1, 2]),
        (range(3), [5, 1, 0], [0, 1, 2]),
        (["0", "1"], ["x", "y"], [0, 1]),
        (list("aab"), list("aab"), [0, 1, 2]),
    ],
)
def test_rows_go_by_name_if_both_sides_have_names(x_index, y_index, expected):
    assert labels(x_index, y_index) == expected


@pytest.mark.parametrize(
    ("x_index", "y_index", "words"),
    [
        (range(3), [2, 0, 1], "sort_index.*reset_index"),
        (["2", "0", "1"], range(3), "sort_index.*reset_index"),
        (list("abc"), list("abd"), "lacks the rows 'c'"),
        (list("abc"), list("xyz"), "lacks the rows 'a', 'b', 'c'"),
        (list("aab"), list("aba"), "some repeat"),
    ],
)
def test_rows_that_cannot_be_matched_are_refused(x_index, y_index, words):
    with pytest.raises(ValueError, match=words):
        labels(x_index, y_index)


def test_columns_go_by_name_in_every_container():
    arrow, table = pytest.importorskip("pyarrow"), pd.DataFrame({7: [1], "a": [2], "z": [3]})
    matrix = NamedMatrix(table.to_numpy(), table.index, table.columns)
    for form in (table, matrix, arrow.table({"7": [1], "a": [2]})):
        assert np.asarray(with_columns(form, ["a", "7"])).tolist() == [[2, 1]]
    with pytest.raises(ValueError, match="no column 'b'"):
        with_columns(table, ["b"])
    with pytest.raises(ValueError, match="numbered in another order"):
        with_columns(pd.DataFrame({1: [1], 0: [2]}), [])


def test_a_masked_cell_is_empty():
    np.testing.assert_equal(as_pandas(np.ma.masked_equal([1, -9], -9)), [1, np.nan])
    assert as_pandas(np.ma.masked_equal(["a", "x"], "x")).tolist() == ["a", None]


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        pd.DataFrame,
        sparse.csr_array,
        lambda x: x[:, 0],
        lambda x: (x > 0).astype(np.uint8).reshape(-1, 5, 8),
        lambda x: Frames(x.reshape(-1, 5, 8), np.full(len(x), 5)),
        lambda x: pd.DataFrame({"note": [f"the reading was {value}" for value in x[:, 0]]}),
    ],
)
def test_copies_share_a_group(form):
    x, twice = RNG.normal(size=(50, 40)), np.tile(np.arange(50), 2)
    assert together([form(x[twice])]).tolist() == twice.tolist()
    assert together([form(x)]) is None
    assert together([form(x[twice]), np.arange(100)]) is None


def test_copies_merge_the_groups_that_they_lie_in():
    x = RNG.normal(size=(40, 2))
    x[39] = x[0]
    assert together([x], np.arange(40) // 4).tolist() == (np.arange(40) // 4 % 9).tolist()


def test_repeats_of_features_with_few_values_are_natural():
    town = RNG.integers(100, size=600)
    for x in (town, np.eye(100)[town], RNG.integers(5, size=(600, 4)), RNG.normal(size=(10, 30))[town % 10]):
        assert together([x]) is None
