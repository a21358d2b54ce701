import warnings

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nested_vae_jax import PairSampler


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=8, max_size=8), st.booleans())
def test_every_allowed_pair_is_drawn_and_no_other(labels, cross):
    groups, domains = np.array(labels).T
    allowed = {
        (a, b)
        for a, b in np.ndindex(8, 8)
        if a != b and groups[a] == groups[b] and not (cross and domains[a] == domains[b])
    }
    if not allowed:
        with pytest.raises(ValueError, match="no pairs"):
            PairSampler(groups, domains)
        return
    with warnings.catch_warnings(action="ignore"):
        sampler = PairSampler(groups, domains if cross else None)
    assert set(map(tuple, sampler.sample(jax.random.key(0), 3000).T.tolist())) == allowed


def test_groups_of_unequal_size_are_drawn_equally_often_from_the_given_rows():
    groups = np.array(["few"] * 4 + ["many"] * 96)
    pairs = np.asarray(PairSampler(groups, rows=np.arange(2, 50)).sample(jax.random.key(0), 10_000))
    assert np.mean(groups[pairs[0]] == "few") == pytest.approx(0.5, abs=0.02)
    assert (pairs.min(), pairs.max()) == (2, 49)


def test_an_epoch_has_as_many_pairs_as_rows_and_depends_on_seed_and_epoch():
    sampler = PairSampler(np.arange(100) % 2)
    rows = sampler.batches(16, seed=0)(0)
    assert rows.shape == (7, 2, 16)
    assert (rows[:, 0] % 2 == rows[:, 1] % 2).all()
    assert (rows == sampler.batches(16, seed=0)(0)).all()
    assert (rows != sampler.batches(16, seed=0)(1)).any()
    assert (rows != sampler.batches(16, seed=1)(0)).any()


def test_rows_without_a_label_are_refused_unless_they_are_left_out():
    with pytest.raises(ValueError, match=r"groups has a missing label .* row 2"):
        PairSampler(["a", "a", np.nan, np.nan])
    with pytest.raises(ValueError, match=r"domains has a missing label .* row 1"):
        PairSampler([0, 0], np.array([1, np.nan]))
    assert PairSampler([np.nan, 1, 1], rows=[1, 2]).sample(jax.random.key(0), 8).min() == 1


def test_a_lonely_group_gets_a_warning_and_unequal_lengths_an_error():
    with pytest.warns(UserWarning, match="1 of 2 groups"):
        PairSampler([0, 0, 1])
    with pytest.raises(ValueError, match="one label per row"):
        PairSampler([0, 0, 1], [0, 1])
