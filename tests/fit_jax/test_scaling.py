import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, load_wine
from sklearn.preprocessing import StandardScaler

from fit_jax.data.kinds import restored
from fit_jax.data.kinds.image import Image
from fit_jax.data.kinds.sequence import PaddedSequence
from fit_jax.data.kinds.vector import Vector
from sweep_jax.blocks import Lazy

NORMAL = np.random.default_rng(0).normal(size=(400, 3))
DIGITS = load_digits().images[:200]


def fitted(kind, x):
    return kind.fit("x", x, np.arange(x.shape[0]))


@pytest.mark.parametrize("x", [NORMAL, load_wine().data, load_digits().data, np.eye(50), NORMAL[:2]])
def test_ordinary_data_is_standardised_as_scikit_learn_does(x):
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(fitted(Vector, x).apply(x), StandardScaler().fit_transform(x), atol=1e-5)


@pytest.mark.parametrize("huge", [-9999, 1e30, 1e300])
def test_one_huge_value_is_named_and_leaves_the_others_their_spread(huge):
    x = NORMAL.copy()
    x[3, 1] = huge
    with pytest.warns(UserWarning, match=r"extreme values in the columns 1: 1 in all, first .* in row 3"):
        encoded = fitted(Vector, x).apply(x)
    assert encoded[4:, 1].std() > 0.6 and np.corrcoef(encoded[4:, 1], x[4:, 1])[0, 1] > 0.9999


def test_a_heavy_tail_is_drawn_in_and_can_be_undone():
    x = np.c_[np.exp(3 * NORMAL[:, 0]), np.r_[NORMAL[1:, 1], 30]]
    encoding = fitted(Vector, x)
    assert (
        np.corrcoef(encoding.apply(x)[:, 0], NORMAL[:, 0])[0, 1]
        > 0.85
        > 2 * np.corrcoef(x[:, 0], NORMAL[:, 0])[0, 1]
    )
    np.testing.assert_allclose(encoding.undo(encoding.apply(x), x), x, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [Vector, PaddedSequence])
def test_a_column_that_was_constant_has_no_effect(kind):
    x = np.c_[NORMAL, np.full(400, 44100.1)].reshape(100, 4, 4)
    encoding, changed = fitted(kind, x), x.copy()
    changed[..., 3] = 48000
    before, after = (getattr(each, "values", each) for each in map(encoding.apply, (x, changed)))
    np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize("kind", [Vector, PaddedSequence, Image])
def test_an_input_that_training_never_had_stays_missing(kind):
    encoding = fitted(kind, np.full_like(DIGITS, np.nan))
    encoded = encoding.apply(DIGITS)
    assert not encoding.present(DIGITS).any() and not getattr(encoded, "values", encoded).any()


def test_older_encodings_keep_their_scaling():
    vector = restored({"kind": "vector", "name": "x", "shape": [1], "offset": [2.0], "scale": [1.0]})
    assert vector.apply(np.array([[1e6]])).item() == 1e6 - 2
    image = restored({"kind": "image", "name": "x", "shape": [8, 8], "offset": 0.0, "scale": 16.0})
    np.testing.assert_allclose(image.apply(DIGITS.astype("u1")), DIGITS / 255 / 16, atol=1e-7)


@pytest.mark.parametrize(("dtype", "hot"), [("f4", 65535), ("f8", -1e30), ("u2", 65535), ("u1", 255)])
@pytest.mark.parametrize("rows", [slice(5, 6), slice(5, None)])
def test_a_hot_pixel_is_named_and_clipped(dtype, hot, rows):
    x = DIGITS.astype(dtype)
    x[rows, 0, 0] = hot
    with pytest.warns(UserWarning, match="extreme pixels.*first in row 5"):
        encoding = fitted(Image, x)
    np.testing.assert_allclose(encoding.apply(x)[:, 1:], DIGITS[:, 1:] / 16, atol=1e-6)


@pytest.mark.parametrize("pixels", [DIGITS, DIGITS * 15, DIGITS > 8])
@pytest.mark.parametrize(("trained", "given"), [("f4", "u1"), ("u1", "f8"), ("u1", "i8"), ("u2", "u1")])
def test_the_same_pixels_give_the_same_values_in_any_type(pixels, trained, given):
    encoding, x = fitted(Image, pixels.astype(trained)), pixels.astype(given)
    np.testing.assert_allclose(encoding.apply(x), pixels / pixels.max(), atol=1e-6)
    np.testing.assert_allclose(encoding.undo(encoding.apply(x), x), x, atol=1e-3)


def test_bytes_still_stand_for_the_unit_range():
    whole = (DIGITS * 15).astype("u1")
    for trained, given in [(whole, whole / 255), (whole / 255, whole)]:
        np.testing.assert_allclose(fitted(Image, trained).apply(given), DIGITS / 16, atol=1e-6)


def test_a_sparse_matrix_is_encoded_as_its_dense_form_and_a_block_at_a_time(monkeypatch):
    matrix = sparse.random_array((300, 40), density=0.2, format="coo", random_state=0)
    expected = fitted(Vector, matrix.toarray()).apply(matrix.toarray())
    monkeypatch.setattr("sweep_jax.blocks._LARGE_BYTES", 1000)
    monkeypatch.setattr("sweep_jax.blocks._BLOCK_BYTES", 4000)
    encoded = fitted(Vector, matrix).apply(matrix)
    assert isinstance(encoded, Lazy)
    np.testing.assert_allclose(encoded[np.arange(300)], expected, atol=1e-5)
