import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from nested_vae_jax import adjusted_parity, change_accuracy
from nested_vae_jax.scores.metrics import change_threshold


def test_adjusted_parity_against_the_authors_release_and_by_hand():
    assert adjusted_parity([0.66696958, 0.7418032], chance=0.5) == pytest.approx(0.34759289, abs=1e-7)
    assert adjusted_parity([0.67653127, 0.73383648], chance=0.5) == pytest.approx(0.36333533, abs=1e-7)
    assert adjusted_parity([0.9, 0.7]) == pytest.approx(0.8 * 0.8)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_adjusted_parity_lies_between_zero_and_the_mean(scores):
    assert -1e-12 <= adjusted_parity(scores) <= np.mean(scores) + 1e-12


@pytest.mark.parametrize("scores", [[], [85, 90], [np.nan], [[0.5]]])
def test_adjusted_parity_refuses_what_is_no_list_of_fractions(scores):
    with pytest.raises(ValueError, match="fraction"):
        adjusted_parity(scores)


@pytest.mark.parametrize("seed", range(3))
def test_the_change_threshold_is_that_of_scikit_learns_two_means(seed):
    rng = np.random.default_rng(seed)
    distances = np.concatenate([rng.gamma(2, 0.5, 60), rng.normal(5, 1, 40)])
    centres = KMeans(2, n_init=20, tol=0, random_state=0).fit(distances[:, None]).cluster_centers_
    assert change_threshold(distances) == pytest.approx(centres.mean())


def test_the_far_cluster_means_changed_even_when_that_is_wrong():
    assert change_accuracy([0, 1, 9, 10], [False, True, True, True]) == 0.75
    assert change_accuracy([0, 1, 9, 10], [True, True, False, False]) == 0
    assert change_accuracy([0, 0, 0, 0], [True, True, False, False]) == 0.5
