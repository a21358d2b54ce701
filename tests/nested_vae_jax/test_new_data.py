"""Counts, embeddings, other scales, and domains that are added later."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from nested_vae_jax import NestedVAE

RNG = np.random.default_rng(0)
KIND, BATCH = RNG.integers(4, size=720), np.arange(720) // 240
RATES = np.exp(RNG.normal(1, 1, 60) + RNG.normal(0, 0.7, (4, 60))[KIND] + RNG.normal(0, 0.5, (3, 60))[BATCH])
COUNTS = RNG.poisson(RATES * np.exp(RNG.normal(0, 0.4, (720, 1))))
TOTALS = COUNTS.sum(axis=1, keepdims=True)
LOGGED = np.log1p(1e4 * COUNTS / TOTALS)
OLD, NEW = (BATCH < 2) & (KIND < 3), BATCH == 2


def cells_of(x):
    obs = pd.DataFrame({"batch": np.array(list("abc"))[BATCH]}, [f"cell{row}" for row in range(720)])
    return anndata.AnnData(x, obs, pd.DataFrame(index=[f"g{gene}" for gene in range(60)]))


def fitted(cells, **params):
    return NestedVAE(random_state=0, **params).fit(cells, domains="batch")


@pytest.fixture(scope="module")
def reference():
    return fitted(cells_of(LOGGED)[OLD])


def test_raw_counts_are_scaled_to_the_median_total_of_the_training_rows_inside_the_model():
    counts, logged = cells_of(sparse.csr_matrix(COUNTS)), cells_of(LOGGED)
    logged.layers["raw"] = COUNTS
    by_hand = cells_of(np.log1p(np.median(TOTALS[OLD]) * COUNTS / TOTALS))[OLD]
    expected, model = fitted(by_hand).correct(by_hand, domains="batch").X, fitted(counts[OLD])
    np.testing.assert_allclose(model.correct(counts[OLD], domains="batch").X, expected, atol=0.02)
    found = fitted(logged[OLD], layer="raw").correct(logged[OLD], domains="batch")
    np.testing.assert_allclose(found.layers["raw"], expected, atol=0.02)
    np.testing.assert_array_equal(found.X, LOGGED[OLD])
    declared = NestedVAE(kind="counts", random_state=0).fit(COUNTS[OLD], domains=BATCH[OLD])
    np.testing.assert_allclose(declared.transform(3 * COUNTS), model.transform(counts), atol=1e-3)
    assert fitted(counts[OLD], kind="vector").correct(counts[OLD]).X.max() > 50
    with pytest.raises(ValueError, match="not whole counts"):
        model.transform(logged)
    with pytest.raises(ValueError, match="no layer or entry of obsm named 'spliced'"):
        fitted(logged, layer="spliced")


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (COUNTS, "raw counts"),
        ((LOGGED - LOGGED.mean(axis=0)) / LOGGED.std(axis=0), "standardised"),
        (1000 * LOGGED, "vary by"),
    ],
)
def test_another_scale_is_refused(reference, x, words):
    with pytest.raises(ValueError, match=f"another scale.*{words}"):
        reference.transform(cells_of(x))


def test_principal_components_keep_their_scales_unless_told_otherwise():
    (cells := cells_of(LOGGED)).obsm["X_pca"] = z = PCA(12).fit_transform(LOGGED)
    for kind, x in {None: z, "vector": z / z.std(axis=0), "embedding": z}.items():
        codes = NestedVAE("pca", n_components=12, layer="X_pca", kind=kind).fit_transform(cells, KIND)
        assert np.corrcoef(pdist(codes), pdist(x))[0, 1] > 0.9999


def test_a_new_batch_is_mapped_without_moving_the_reference_and_its_new_type_stands_out(reference, tmp_path):
    cells = cells_of(LOGGED)
    reference.add_domains(cells[NEW], domains="batch").save(tmp_path / "m.npz")
    model = NestedVAE.load(tmp_path / "m.npz")
    assert (reference.domains_, model.domains_) == (["a", "b"], ["a", "b", "c"])
    for domains in "batch", None:
        np.testing.assert_array_equal(
            *(own.transform(cells[OLD], domains=domains) for own in (model, reference))
        )
    known, typing = NEW & (KIND < 3), KNeighborsClassifier(10).fit(model.transform(cells[OLD]), KIND[OLD])
    assert typing.score(model.transform(cells[known], domains="batch"), KIND[known]) > 0.98
    found = pd.DataFrame(model.correct(cells, domains="batch").X)
    gap = found[known].groupby(KIND[known]).mean() - found[OLD].groupby(KIND[OLD]).mean()
    assert np.sqrt(np.mean(gap**2)) < 0.3
    assert roc_auc_score(KIND[NEW] == 3, model.novelty(cells[NEW], domains="batch")) > 0.9
    assert np.median(model.novelty(cells[OLD])) == pytest.approx(1, abs=0.25)
    with pytest.raises(ValueError, match="fewer than 3 rows"):
        reference.add_domains(cells[-2:], domains="batch")


def test_a_few_genes_may_be_lacking(reference):
    cells = cells_of(sparse.csr_matrix(LOGGED))[OLD]
    with pytest.warns(UserWarning, match="empty cells"), pytest.warns(UserWarning, match="lacks 3 of the 60"):
        codes, found = reference.transform(cells[:, 3:]), reference.correct(cells[:, 3:])
    assert KNeighborsClassifier(10).fit(reference.transform(cells), KIND[OLD]).score(codes, KIND[OLD]) > 0.98
    assert found.shape == (OLD.sum(), 57) and np.isfinite(found.X).all()
    with pytest.raises(ValueError, match="no column 'g0'"):
        reference.transform(cells[:, 20:])


def test_a_new_site_of_older_people_keeps_their_age():
    rng, site = np.random.default_rng(1), np.arange(720) % 6
    age, slope = 40 + 25 * (site == 5) + rng.normal(0, 8, 720), rng.normal(0, 0.1, 60)
    x, old = np.outer(age, slope) + rng.normal(0, 0.5, (6, 60))[site] + rng.normal(size=(720, 60)), site < 5
    model = NestedVAE(random_state=0).fit(x[old], domains=site[old], keep=age[old])
    for keep in age[~old], None:
        found = model.add_domains(x[~old], domains=site[~old], keep=keep).correct(x, domains=site)
        difference = found[~old].mean(axis=0) - found[old].mean(axis=0)
        assert difference @ slope / (slope @ slope) == pytest.approx(25, abs=3)
        assert np.std(difference - 25 * slope) < 0.3


def test_cells_are_paired_and_labelled_by_their_names():
    first, second = cells_of(LOGGED), cells_of(LOGGED + RNG.normal(0, 0.3, LOGGED.shape))
    model = NestedVAE("linear", random_state=0).set_output(transform="pandas")
    expected = model.fit_pairs(first, second).transform(first)
    assert expected.index.equals(first.obs_names)
    pd.testing.assert_frame_equal(model.fit_pairs(first, second[::-1, ::-1]).transform(first), expected)
    expected = model.fit_transform(first, domains="batch")
    pd.testing.assert_frame_equal(model.fit_transform(first, domains=first.obs.batch[::-1]), expected)
