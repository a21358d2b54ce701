import subprocess
import sys

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from nested_vae_jax import NestedVAE

RNG = np.random.default_rng(0)
GROUP, SITE = np.arange(300) % 3, RNG.integers(2, size=300)
NAMES = np.array(["a", "b", "c"])[GROUP]
VECTORS = np.column_stack([50 * (np.eye(3)[GROUP] + RNG.normal(0, 0.1, (300, 3))), 1e4 * SITE, np.ones(300)])
IMAGES = RNG.integers(40, size=(300, 9, 14, 3), dtype=np.uint8)
for row, image in enumerate(IMAGES):
    image[3 * GROUP[row] : 3 * GROUP[row] + 3] += 150
    image[:, :4, SITE[row]] += 60
SMALL = {"hidden": (16,), "epochs": 40, "n_components": 4, "random_state": 0}


@pytest.mark.slow
def test_the_defaults_learn_from_rgb_bytes_and_predict_the_same_in_a_new_process(tmp_path):
    model, unseen = NestedVAE(random_state=0).fit(IMAGES[:240], NAMES[:240], SITE[:240]), IMAGES[240:]
    assert model.score(unseen, NAMES[240:]) > 0.97
    assert not model.changed(unseen[:-3], unseen[3:]).any()
    assert model.changed(unseen[:-1], unseen[1:]).all()
    np.testing.assert_allclose(model.transform(unseen / 255), model.transform(unseen), atol=1e-4)
    picture = model.reconstruct(unseen)
    assert (picture.shape, picture.dtype) == (unseen.shape, np.uint8)
    assert np.abs(picture - unseen.astype(int)).mean() < 20
    np.testing.assert_allclose(model.transform(unseen.astype(float)), model.transform(unseen), atol=1e-4)
    with pytest.raises(ValueError, match="Scale them alike"):
        model.transform(unseen + 0.5)
    with pytest.raises(ValueError, match=r"\(14, 9, 3\), but the model was trained on \(9, 14, 3\)"):
        model.transform(unseen.swapaxes(1, 2))

    model.save(tmp_path / "model.npz")
    np.save(tmp_path / "x.npy", unseen)
    program = (
        "import numpy as np, nested_vae_jax as n; model = n.NestedVAE.load('model.npz');"
        "np.save('y.npy', model.transform(np.load('x.npy'))); assert model.threshold_ == "
        f"{model.threshold_!r}"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), model.transform(unseen), atol=1e-5)


def test_explicit_pairs_of_unscaled_vectors_whose_columns_are_matched_by_name():
    table, first = pd.DataFrame(VECTORS, columns=list("vwxyz")), np.arange(297)
    model = NestedVAE(**SMALL | {"epochs": 100}).fit(table, pairs=np.stack([first, first + 3], axis=1))
    assert model.score(table, GROUP) > 0.97
    np.testing.assert_array_equal(model.transform(table[list("zyxwv")]), model.transform(table))
    assert model.get_feature_names_out().tolist() == [f"code_{i}" for i in range(4)]


@pytest.mark.slow
def test_it_is_tuned_in_a_pipeline():
    pipeline = make_pipeline(NestedVAE(**SMALL), LogisticRegression())
    search = GridSearchCV(pipeline, {"nestedvae__n_components": [1, 4]}, cv=2, refit=False).fit(
        VECTORS, NAMES
    )
    assert search.best_score_ > 0.97


def test_a_users_own_flax_modules(tmp_path):
    own = {"network": nn.Sequential([nn.Conv(4, (3, 3)), nn.relu]), "decoder": nn.Dense(9 * 14)}
    model = NestedVAE(**SMALL | {"epochs": 20}, **own).fit(IMAGES[..., 2], GROUP)
    assert model.score(IMAGES[..., 2:], GROUP) > 0.97
    model.save(tmp_path / "m.npz")
    with pytest.raises(ValueError, match="same `network`"):
        NestedVAE.load(tmp_path / "m.npz")
    loaded = NestedVAE.load(tmp_path / "m.npz", **own)
    np.testing.assert_array_equal(
        loaded.reconstruct(IMAGES[:5, ..., 2], True), model.reconstruct(IMAGES[:5, ..., 2], True)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "`groups`.*or else `pairs`"),
        ({"groups": GROUP[:5]}, "inconsistent numbers"),
        ({"groups": np.full(300, np.nan)}, "one class"),
        ({"groups": GROUP, "domains": [None, *NAMES[1:]]}, "domains has a missing label .* row 0"),
        ({"groups": 0 * GROUP}, "one class"),
        ({"groups": GROUP, "domains": GROUP}, "no pairs"),
        ({"pairs": [[0, 300]]}, "from 0 to 299"),
    ],
)
def test_mistakes_are_named_before_training(arguments, message):
    with pytest.raises(ValueError, match=message):
        NestedVAE().fit(VECTORS, **arguments)


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    table, model = pd.DataFrame(VECTORS, columns=list("vwxyz")), NestedVAE("pca", random_state=0)
    with pytest.raises(ValueError, match="one class"):
        model.fit(table, 0 * GROUP)
    assert not hasattr(model, "feature_names_in_")
    before = model.fit_transform(table, GROUP)
    with pytest.raises(ValueError, match="one class"):
        model.fit(table.add_prefix("new_").iloc[:, :3], 0 * GROUP)
    np.testing.assert_array_equal(model.transform(table), before)


@parametrize_with_checks([NestedVAE("linear")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([NestedVAE(**SMALL | {"epochs": 2})])
def test_scikit_learns_checks_of_the_network(estimator, check):
    check(estimator)
