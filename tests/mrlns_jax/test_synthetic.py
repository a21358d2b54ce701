import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrlns_jax import estimate_pns, pns_bounds, synthetic_data
from mrlns_jax.synthetic import kappa

DATA = synthetic_data(200_000, s=0.3)


def test_both_repairs_of_kappa_by_hand():
    t = np.array([-2.0, 0.0, 0.5, 3.0])
    np.testing.assert_allclose(kappa(t, 1, 2, "shrink"), [-2, 0, 0, 4])
    np.testing.assert_allclose(kappa(t, 1, 2, "product"), [0, -2, -1.5, 0])
    with pytest.raises(ValueError, match="repair"):
        kappa(t, 1, 2, "none")


def test_the_causes_have_their_planted_relations():
    sn, sf, nc, sc = (DATA.variables[name] for name in ("sn", "sf", "nc", "sc"))
    assert [x.shape for x in DATA.modalities] == [(200_000, 20)] * 2
    assert np.mean(DATA.labels != sn) == pytest.approx(0.15, abs=0.005)
    assert (sf >= sn).all()
    assert (nc <= sn).all()
    assert [sf[sn == 0].mean(), nc[sn == 1].mean()] == pytest.approx([0.1, 0.9], abs=0.005)
    assert [sc[sn == 1].mean(), sc[sn == 0].mean(), sc[sn == 0].std()] == pytest.approx(
        [0.3, 0, 0.7], abs=0.01
    )


def test_modalities_share_three_of_each_variables_five_columns():
    first, second = DATA.modalities
    both = (first > 0) & (second > 0)  # There, kappa can be undone.
    for column in range(5):
        undone = first[both[:, column], column] / 2.2 + 0.8, second[both[:, column], column] / 2 + 1
        assert np.allclose(*undone, atol=1e-5) == (column < 3)


def test_pns_of_the_synthetic_causes():
    np.testing.assert_allclose(estimate_pns(DATA.variables["sn"], DATA.labels), [0.7, 0.7, 0.85], atol=0.005)
    for name in ("sf", "nc"):
        assert estimate_pns(DATA.variables[name], DATA.labels).difference == pytest.approx(0.636, abs=0.005)


@given(st.floats(0, 1), st.floats(0, 1))
def test_pns_bounds_are_ordered_probabilities(present, absent):
    difference, lower, upper = pns_bounds(present, absent)
    assert max(difference, 0) <= lower <= upper + 1e-6 <= 1 + 2e-6
