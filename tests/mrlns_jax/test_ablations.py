"""A trained model without each of its modalities."""

import numpy as np
import pytest

from mrlns_jax import Frames, MRLNSRegressor
from mrlns_jax.audit.stand_ins import StandIns
from sweep_jax.blocks import take


@pytest.mark.parametrize("method", ["mrlns", "linear", "trees", "late"])
def test_a_copy_in_other_units_is_removed_at_no_cost_and_a_source_of_its_own_is_not(method):
    rng = np.random.default_rng(0)
    a, own = rng.normal(size=(2, 600, 3))
    X, y = {"a": a, "copy": 5 - 2 * a[:, ::-1], "own": own}, a.sum(axis=1) + 3 * own[:, 0]
    y += rng.normal(0, 0.3, 600)
    model = MRLNSRegressor(method, random_state=0).fit(take(X, slice(400)), y[:400])
    table = model.audit(take(X, slice(400, None)), y[400:])
    if method != "late":  # It averages its modalities' predictions, so it gains from each copy.
        np.testing.assert_allclose(table.removed[["a", "copy"]], table["all"].a, rtol=0.02)
    assert table.removed.own == pytest.approx(3 * np.sqrt(2 / np.pi), rel=0.2)
    assert table["all"].a == pytest.approx(np.abs(model.predict(take(X, slice(400, None))) - y[400:]).mean())
    assert model.audit(take(X, slice(1)), y[:1]).notna().all(axis=None)


def test_a_stand_in_has_the_mean_and_length_of_a_copied_sequence_and_learns_nothing_from_wide_noise():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 6, 200)
    x = Frames(rng.normal(size=(200, 1, 2)) * (np.arange(5) < lengths[:, None])[..., None], lengths)
    inputs = [x, x, rng.normal(size=(200, 1000))]
    stand_ins, new = StandIns(lambda rows: take(inputs, rows), np.arange(100)), take(inputs, slice(100, None))
    copied = stand_ins.completed(new, np.array([False, True, False]))[0]
    np.testing.assert_array_equal(copied.lengths, lengths[100:])
    np.testing.assert_allclose(copied.values, x.values[100:], atol=0.01)
    guessed = stand_ins.completed(new, np.array([False, False, True]))[0]
    assert abs(np.corrcoef(guessed.values[:, 0, 0], x.values[100:, 0, 0])[0, 1]) < 0.3
