"""Pairs that are found, partial labels, the audit, AnnData and scikit-learn's conventions."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from fit_jax.data.dataset import Input
from fit_jax.data.splits import Split
from nested_vae_jax import NestedVAE
from nested_vae_jax.models.evidence import labels_favour
from nested_vae_jax.pairs.data import DomainData
from nested_vae_jax.pairs.finding import with_found_pairs
from nested_vae_jax.pairs.held_out import split_pairs
from nested_vae_jax.pairs.neighbours import mutual_neighbours
from nested_vae_jax.pairs.sampler import drawn_pairs, training_sampler
from nested_vae_jax.scores.probes import mixing, neighbours_kept

RNG = np.random.default_rng(0)
KIND, BATCH = np.arange(600) % 4, np.arange(600) // 200
X = 2 * RNG.normal(size=(4, 20))[KIND] + RNG.normal(size=(3, 20))[BATCH] + RNG.normal(size=(600, 20))


def linear(**params):
    return NestedVAE("linear", n_components=3, random_state=0, **params)


def test_mixing_by_hand():
    """On a line of 22 points in two blocks, the ten neighbours of the middle ones cross over."""
    line, halves = np.arange(22.0)[:, None], np.arange(22) // 11
    assert mixing(line, halves) == pytest.approx(2 * (5 + 4 + 3 + 2 + 1) / 220 / (11 / 21))
    assert mixing(line + 99 * halves[:, None], halves) == 0
    assert mixing(np.zeros((600, 1)), BATCH, KIND) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "kept",
    [KIND >= 0, (KIND > 0) | (BATCH == 0), (BATCH == 2) | ((KIND < 2) == (BATCH == 0))],
    ids=["all types everywhere", "a type in one batch", "two batches share no type"],
)
def test_found_pairs_share_their_type_and_cover_the_rows(kept):
    pairs = mutual_neighbours(X[kept], BATCH[kept]).pairs
    assert np.mean(np.equal(*KIND[kept][pairs])) > 0.99
    assert len(np.unique(pairs)) > 0.95 * kept.sum()


def test_without_labels_the_default_method_keeps_the_type_and_forgets_the_batch_of_new_rows():
    new = RNG.random(600) < 0.4
    cells = anndata.AnnData(X, {"type": KIND.astype(str), "batch": BATCH.astype(str)})
    model = NestedVAE(random_state=0).fit(cells[~new], domains="batch")
    audit = model.audit(cells[new], "type", "batch")
    assert list(audit) == ["code", "pca", "chance"]
    assert audit.code.group_accuracy > 0.97
    assert audit.code.mixing > 0.85 > 0.3 > audit.pca.mixing
    assert audit.code.domain_accuracy < 0.55 < 0.9 < audit.pca.domain_accuracy
    assert audit.chance[["group_accuracy", "verification_auc", "domain_accuracy"]].tolist() == [
        1 / 4,
        0.5,
        1 / 3,
    ]


def test_every_way_to_mark_an_unlabelled_row_gives_the_same_model():
    known = np.arange(600) % 7 == 0
    expected = linear().fit_transform(X, np.where(known, KIND, np.nan), BATCH)
    names = pd.Series(np.array(list("abcd"))[KIND], dtype="category").where(known)
    for model, groups in (linear(unlabelled=-1), np.where(known, KIND, -1)), (linear(), names):
        np.testing.assert_array_equal(model.fit_transform(X, groups, BATCH), expected)
    assert model.score(X, names) > 0.95
    with pytest.raises(ValueError, match="unlabelled=-1"):
        linear().fit(X, np.where(known, KIND, -1), BATCH)
    as_a_group = linear(unlabelled=np.nan).fit_transform(X, KIND - 1, BATCH)
    np.testing.assert_array_equal(as_a_group, linear().fit_transform(X, KIND, BATCH))
    assert linear().fit(X, np.where(known, KIND, None)).score(X, KIND) > 0.9


def test_several_nuisances_are_forgotten_together():
    donor = RNG.integers(2, size=600)
    x = X + 2 * RNG.normal(size=(2, 20))[donor]
    codes = linear().fit_transform(x, domains=pd.DataFrame({"batch": BATCH, "donor": donor}))
    assert min(mixing(codes, BATCH, KIND), mixing(codes, donor, KIND)) > 0.85
    np.testing.assert_array_equal(linear().fit_transform(x, domains=[BATCH, donor]), codes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"domains": 0 * BATCH}, "only one domain"),
        ({"groups": KIND, "domains": 0 * BATCH}, "only one domain"),
        ({"groups": KIND, "domains": KIND}, "Each group lies in one domain"),
        ({"groups": "type"}, "only AnnData takes names"),
    ],
)
def test_what_cannot_be_learned_says_why(arguments, message):
    with pytest.raises(ValueError, match=message):
        linear().fit(X, **arguments)


def test_domains_with_nothing_in_common_are_refused():
    """Each spreads along axes of its own, so no shift brings them together."""
    x = np.kron(np.eye(2), np.ones((200, 10))) * RNG.normal(size=(400, 20))
    with pytest.raises(ValueError, match="nothing in common"):
        linear().fit(x, domains=np.arange(400) // 200)


def test_y_stands_for_the_groups_unless_they_are_given():
    expected = linear().fit(X, groups=KIND, domains=BATCH).transform(X)
    np.testing.assert_array_equal(linear().fit(X, y=KIND, domains=BATCH).transform(X), expected)
    np.testing.assert_array_equal(linear().fit_transform(X, KIND, BATCH), expected)
    np.testing.assert_array_equal(linear().fit_transform(X, BATCH, BATCH, groups=KIND), expected)
    table = pd.DataFrame(X, index=np.arange(600) + 7).add_prefix("g")
    model = linear().set_output(transform="pandas")
    framed = model.fit_transform(table, KIND, BATCH)
    assert (framed.index[0], list(framed)) == (7, ["code_0", "code_1", "code_2"])
    assert model.score(table, KIND) > 0.95


def test_a_pipeline_routes_domains_and_can_keep_its_y_out():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(linear().set_fit_request(groups=True, domains=True), LogisticRegression())
        given = {"groups": np.full(600, np.nan), "domains": BATCH}
        codes = pipeline.fit(X, KIND, **given)[0].transform(X)
        assert cross_val_score(pipeline, X, KIND, params=given, cv=2).min() > 0.95
    np.testing.assert_array_equal(codes, linear().fit_transform(X, domains=BATCH))


def test_with_anndata_labels_and_genes_go_by_name(tmp_path):
    obs = pd.DataFrame({"type": pd.Categorical(KIND), "batch": BATCH}, index=[f"c{i}" for i in range(600)])
    cells = anndata.AnnData(sparse.csr_matrix(X), obs, pd.DataFrame(index=[f"g{i}" for i in range(20)]))
    model = linear().fit(cells, "type", "batch")
    np.testing.assert_allclose(model.transform(cells), linear().fit_transform(X, KIND, BATCH), atol=1e-4)
    model.save(tmp_path / "m.npz")
    loaded = NestedVAE.load(tmp_path / "m.npz")
    np.testing.assert_allclose(loaded.transform(cells[:, ::-1]), model.transform(cells), atol=1e-4)
    assert model.audit(cells, "type", ["batch"]).code.mixing > 0.85
    assert model.score(cells, "type") > 0.95
    with pytest.raises(ValueError, match="no column 'g0'"):
        model.transform(cells[:, 5:])
    with pytest.raises(ValueError, match="obs has no column"):
        linear().fit(cells, domains="donor")


def test_neighbours_kept_by_hand():
    """Each of four rows has one neighbour. Moving a domain changes none, and moving one row changes two."""
    line, halves = np.array([0.0, 1, 5, 6] * 2)[:, None], np.arange(8) // 4
    assert neighbours_kept(line, line + 99 * halves[:, None], halves) == (1, 1 / 3)
    assert neighbours_kept(line, line + 20 * (np.arange(8) == 0)[:, None], halves)[0] == 6 / 8


def test_the_audits_pca_comes_from_the_training_rows():
    kind = RNG.integers(7, size=1100)
    x = RNG.normal(0, 0.25, (7, 400))[kind] + RNG.normal(size=(1100, 400))
    model = NestedVAE("pca", n_components=16, random_state=0).fit(x[:1000], kind[:1000])
    code, pca, _ = model.audit(x[1000:], kind[1000:]).loc["verification_auc"]
    assert code == pytest.approx(pca, abs=0.02)


def test_related_types_that_never_share_a_batch_stay_apart():
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 1.5, (4, 40))
    centres[3] = centres[2] + rng.normal(0, 0.7, 40)
    batch, kind = rng.integers(2, size=900), rng.integers(3, size=900)
    kind[(kind == 2) & (batch == 1)] = 3
    x = centres[kind] + rng.normal(size=(900, 40)) + rng.normal(size=(2, 40))[batch]
    codes = NestedVAE(random_state=0).fit(x[:600], domains=batch[:600]).transform(x)
    train, test = np.flatnonzero(kind[:600] >= 2), 600 + np.flatnonzero(kind[600:] >= 2)
    assert KNeighborsClassifier(10).fit(codes[train], kind[train]).score(codes[test], kind[test]) > 0.85
    assert mixing(codes[kind < 2], batch[kind < 2], kind[kind < 2]) > 0.9


def test_related_types_stay_apart_when_the_batches_hold_opposite_shares_of_them():
    """Three families have two types each. A batch has four rows of one for each row of the other."""
    rng = np.random.default_rng(0)
    centres = np.repeat(rng.normal(0, 1.5, (3, 40)), 2, axis=0) + rng.normal(0, 0.6, (6, 40))
    batch, family = rng.integers(2, size=2000), rng.integers(3, size=2000)
    kind = 2 * family + (batch ^ (rng.random(2000) < 0.2))
    clean = centres[kind] + rng.normal(size=(2000, 40))
    x = clean + rng.normal(size=(2, 40))[batch]
    model = NestedVAE(random_state=0).fit(x[:1500], domains=batch[:1500])
    first, second = np.flatnonzero(batch[:1500] == 0), 1500 + np.flatnonzero(batch[1500:] == 1)
    ideal, code, corrected = (
        KNeighborsClassifier(10).fit(rows[first], kind[first]).score(rows[second], kind[second])
        for rows in (clean, model.transform(x, domains=batch), model.correct(x, domains=batch))
    )
    assert min(code, corrected) > ideal - 0.1


def test_copies_of_rows_do_not_crowd_out_their_partners():
    codes = linear().fit(np.tile(X[::7], (20, 1)), domains=np.tile(BATCH[::7], 20)).transform(X)
    assert mixing(codes, BATCH, KIND) > 0.7


def test_the_search_needs_no_more_memory_for_more_domains():
    rng, peaks = np.random.default_rng(0), {}
    for count in 6, 6, 60:  # The first search pays for the imports.
        batch = np.arange(3000) % count
        x = np.tile(X, (5, 1)) + rng.normal(size=(count, 20))[batch] + rng.normal(size=(3000, 20))
        tracemalloc.start() if peaks else None
        mutual_neighbours(x, batch)
        peaks[count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks[60] < 2 * peaks[6]


def test_a_group_that_only_one_domain_has_is_paired_within_it():
    groups, domains = np.array([0, 0, 0, 1, 1]), np.array([0, 0, 1, 1, 1])
    pairs = drawn_pairs(training_sampler(groups, domains, np.arange(5)), 0, 200)
    assert set(map(tuple, np.sort(pairs.T))) == {(0, 2), (1, 2), (3, 4)}


def test_held_out_labels_favour_only_a_clearly_better_code():
    groups, given = np.where(np.arange(600) % 3, KIND, -1), Input(np.float32(X), "vector")
    data = with_found_pairs(DomainData({"x": given}, Split(np.arange(600)), None, groups, BATCH))
    good, blind = np.eye(4)[KIND].__getitem__, RNG.normal(size=(600, 4)).__getitem__
    pair_split = split_pairs(data, 0)
    verdicts = [
        labels_favour(*codes, data, pair_split) for codes in [(good, blind), (blind, good), (good, good)]
    ]
    assert verdicts == [True, False, False]


@pytest.mark.slow
def test_with_some_labels_the_network_is_used_only_if_they_favour_it(monkeypatch):
    kind, model = np.where(np.arange(600) % 3, KIND, np.nan), NestedVAE(hidden=(8,), epochs=1, random_state=0)
    assert model.fit(X, kind, BATCH).code_source_ == "linear"
    monkeypatch.setattr("nested_vae_jax.models.evidence.labels_favour", lambda *_: True)
    assert model.fit(X, kind, BATCH).code_source_ == "network"
    assert model.transform(X).shape == (600, 16)


@pytest.mark.slow
def test_with_labels_the_default_code_forgets_a_scanners_pattern():
    (pixels, digit), rng = load_digits(return_X_y=True), np.random.default_rng(0)
    scanner = rng.integers(3, size=len(digit))
    x = pixels + rng.normal(0, 4, (3, 64))[scanner] + rng.normal(size=pixels.shape)
    model = NestedVAE(random_state=0).fit(x[::2], digit[::2], scanner[::2])
    audit = model.audit(x[1::2], digit[1::2], scanner[1::2]).code
    assert audit.group_accuracy > 0.95 and audit.domain_accuracy < 0.42


@pytest.mark.slow
def test_new_blood_cells_are_corrected_without_labels(real_data):
    x, kind, batch = (np.load(real_data / "pairs/pbmc.npz")[name] for name in ("x", "group", "domain"))
    audit = NestedVAE(random_state=0).fit(x[::2], domains=batch[::2]).audit(x[1::2], kind[1::2], batch[1::2])
    assert audit.code.mixing > 0.85
    assert audit.code.retrieval_accuracy > audit.pca.retrieval_accuracy
