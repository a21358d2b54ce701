"""NestedVAE on data as it comes."""

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_validate

from nested_vae_jax import NestedVAE
from nested_vae_jax.methods import FAMILY
from nested_vae_jax.models.coder import PairProblem

RNG = np.random.default_rng(0)
GROUP = np.arange(120) % 6
X = RNG.normal(size=(6, 12))[GROUP] + 0.5 * RNG.normal(size=(120, 12))
IMAGES, DIGIT = load_digits().images[:200], load_digits().target[:200]


def pca(**options):
    return NestedVAE("pca", random_state=0, **options)


def test_a_raw_table_is_fitted_listed_and_saved(tmp_path):
    table = pd.DataFrame(
        {"size": np.where(X[:, 1] > 1, np.nan, X[:, 0]), "site": GROUP // 2, "on": GROUP % 2 > 0}
    )
    with pytest.warns(UserWarning, match="saved index"):
        model = pca(kinds={"site": "category"}).fit(table.reset_index(names="Unnamed: 0"), GROUP)
    model.save(tmp_path / "m.npz")
    loaded = NestedVAE.load(tmp_path / "m.npz")
    assert loaded.column_kinds_ == {"X": {"size": "number", "site": "category", "on": "boolean"}}
    np.testing.assert_allclose(loaded.transform(table.iloc[:, ::-1]), model.transform(table))
    assert loaded.score(table, GROUP) > 0.7


def test_a_sparse_matrix_gives_the_codes_of_its_dense_form():
    x = X.clip(0)
    matrix = sparse.csr_array(x)
    np.testing.assert_allclose(
        pca().fit(matrix, GROUP).transform(matrix), pca().fit_transform(x, GROUP), atol=1e-4
    )


def test_the_same_pixels_as_bytes_give_the_same_codes():
    model = pca().fit(IMAGES, DIGIT)
    np.testing.assert_array_equal(model.transform(IMAGES.astype("u1")), model.transform(IMAGES))


def test_one_hot_pixel_is_named_and_spares_the_code():
    spoilt = IMAGES.copy()
    spoilt[0, 0, 0] = 65535
    with pytest.warns(UserWarning, match="65535.*row 0"):
        model = pca().fit(spoilt, DIGIT)
    assert model.score(IMAGES, DIGIT) == pytest.approx(
        pca().fit(IMAGES, DIGIT).score(IMAGES, DIGIT), abs=0.01
    )


def test_one_huge_row_is_named_and_spares_the_code():
    spoilt = X.copy()
    spoilt[3] = 1e30
    with pytest.warns(UserWarning, match=r"1e\+30 in row 3"):
        assert pca().fit(spoilt, GROUP).score(X[4:], GROUP[4:]) > 0.85


def test_row_numbers_are_refused_in_a_cross_validation():
    pairs = np.c_[np.arange(114), np.arange(114) + 6]
    with pytest.raises(ValueError, match="Give `groups` instead"):
        cross_validate(pca(), X, cv=2, params={"pairs": pairs}, error_score="raise", scoring=lambda *_: 0)


def test_padding_does_not_count_in_the_loss():
    model = FAMILY.create("beta_vae", {}, PairProblem((5, 6), "bernoulli", 2, 2))
    shapes = jax.eval_shape(model.method().init, jax.random.key(0), {"x": np.zeros((2, 1, 5, 6))})[0]
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    x = model.networks.pack(np.ones((2, 5, 6)))[:, None]
    errors = jax.jit(model.errors)(params, np.zeros((2, 1, model.width)), x)
    np.testing.assert_allclose(errors, 5 * 6 * np.log(2), rtol=1e-5)


def test_nnx_modules_encode_and_decode_numbers_with_gaps(tmp_path):
    def networks(seed):
        encoder = nnx.Sequential(
            nnx.Linear(13, 16, rngs=(rngs := nnx.Rngs(seed))), nnx.Dropout(0.5, rngs=rngs)
        )
        return {"network": encoder, "decoder": nnx.Linear(3, 13, rngs=rngs)}

    x = X.copy()
    x[::7, 0] = np.nan
    model = NestedVAE("beta_vae", n_components=3, epochs=3, random_state=0, **networks(0)).fit(x, GROUP)
    model.save(tmp_path / "m.npz")
    loaded = NestedVAE.load(tmp_path / "m.npz", **networks(1))
    np.testing.assert_allclose(loaded.transform(x), model.transform(x), atol=1e-6)
    assert model.reconstruct(x).shape == x.shape and np.isfinite(model.reconstruct(x)).all()
