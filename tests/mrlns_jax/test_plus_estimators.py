"""`mrlns_plus` and the controls as estimators, and groups, validation rows and weights for every method."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics
from sklearn.model_selection import GroupKFold, cross_validate

from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.splits import cross_validation, shared_groups, validation_split
from mrlns_jax import Frames, MRLNSClassifier, MRLNSRegressor
from mrlns_jax.audit.scores import class_scores
from mrlns_jax.audit.variants import ABSENT, with_conflict, with_missing
from mrlns_jax.experts import table
from mrlns_jax.training.neural import _weighted_batches

RNG = np.random.default_rng(0)
LABELS = np.arange(400) % 4
VIEWS = {name: np.eye(4)[LABELS] + RNG.normal(0, 0.3, (400, 4)) for name in "abc"}
TRAIN, TEST = slice(300), slice(300, None)
CLOSED_FORM = {"plus_experts": ("linear", "kernel", "trees")}


def rows(part, views=VIEWS):
    return {name: x[part] for name, x in views.items()}


@pytest.fixture(scope="module")
def plus():
    return MRLNSClassifier("mrlns_plus", epochs=2, random_state=0).fit(rows(TRAIN), LABELS[TRAIN])


def test_it_predicts_from_whichever_modalities_a_row_has_and_survives_saving(plus, tmp_path):
    x = rows(TEST)
    assert plus.score(x, LABELS[TEST]) > 0.97
    lacking = x | {name: np.full((100, 4), np.nan) for name in "ab"}
    assert plus.score(lacking, LABELS[TEST]) > 0.88
    plus.save(tmp_path / "plus.npz")
    assert all(array.dtype != object for array in np.load(tmp_path / "plus.npz", allow_pickle=False).values())
    loaded = MRLNSClassifier.load(tmp_path / "plus.npz")
    for given_rows in (x, lacking):
        np.testing.assert_array_equal(loaded.predict_proba(given_rows), plus.predict_proba(given_rows))
    assert loaded.transform(x).shape == (100, len(loaded.get_feature_names_out()))
    table = loaded.audit(x, LABELS[TEST])
    assert table.alone.c == plus.score(lacking, LABELS[TEST])


def test_explain_finds_the_modality_of_another_sample_and_its_parts_add_up(plus):
    x = rows(TEST)
    table = plus.explain(x | {"b": np.roll(x["b"], 1, axis=0)})
    assert list(table) == ["prediction", *(f"{m}_{kind}" for kind in ("part", "conflict") for m in "abc")]
    assert np.mean(table.filter(like="_conflict").idxmax(axis=1) == "b_conflict") > 0.85
    assert table.b_conflict.mean() > 5 * plus.explain(x).b_conflict.mean()
    total = plus.explain(x).filter(like="_part").sum(axis=1)
    np.testing.assert_allclose(total, np.log(plus.predict_proba(x).max(axis=1) / 0.25), atol=1e-6)
    with pytest.raises(ValueError, match="mrlns_plus"):
        MRLNSClassifier("constant").fit(VIEWS, LABELS).explain(x)


def test_values_from_a_sequence_and_an_image_with_parts_in_the_labels_units():
    first, second = RNG.normal(size=(2, 400))
    image = np.uint8(np.clip(120 + 30 * second[:, None, None] + RNG.normal(0, 9, (400, 6, 6)), 0, 255))
    frames = Frames(first[:, None, None] + RNG.normal(0, 0.2, (400, 5, 2)), 1 + np.arange(400) % 5)
    x, y = {"sound": frames, "picture": image}, 1000 + 30 * first + 10 * second
    model = MRLNSRegressor("mrlns_plus", kinds={"picture": "image"}, settings=CLOSED_FORM, random_state=0)
    table = model.fit(x, y).explain(x)
    np.testing.assert_allclose(table.sound_part + table.picture_part + y.mean(), table.prediction, atol=1e-3)
    slopes = np.polyfit(first, table.sound_part, 1)[0], np.polyfit(second, table.picture_part, 1)[0]
    np.testing.assert_allclose(slopes, [30, 10], rtol=0.25)


@given(st.integers(2, 30), st.integers(0, 99), st.sampled_from([0.1, 0.15, 0.5, 0.9]))
def test_no_split_divides_a_group(count, seed, share):
    rng = np.random.default_rng(seed)
    groups, labels = np.r_[np.arange(count), rng.integers(count, size=200)], rng.integers(3, size=200 + count)
    split = validation_split(labels, share, seed, groups)
    assert sorted(np.concatenate(split)) == list(range(len(groups)))
    folds = cross_validation(labels, True, groups, min(count, 4), seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(groups)))
    for each in (split, *folds):
        assert len(each.train) and not set(groups[each.train]) & set(groups[np.r_[each.valid, each.test]])
        assert not len(shared_groups(each, groups))


def test_groups_and_weights_arrive_through_metadata_routing(monkeypatch):
    seen, assign = [], table.assign_folds
    monkeypatch.setattr(table, "assign_folds", lambda *given: seen.append(given[1]) or assign(*given))
    groups, weights = np.char.add("person ", (np.arange(400) // 20).astype(str)), np.arange(400) % 5 > 0
    with sklearn.config_context(enable_metadata_routing=True):
        model = MRLNSClassifier("late").set_fit_request(groups=True, sample_weight=True)
        model.set_score_request(sample_weight=False)
        params = {"groups": groups, "sample_weight": weights}
        scores = cross_validate(model, VIEWS["a"], LABELS, cv=GroupKFold(2), params=params)["test_score"]
    assert scores.min() > 0.9
    assert [np.bincount(each).tolist() for each in seen] == [[16] * 10] * 2


def test_groups_keep_the_probabilities_honest_where_only_the_group_tells_the_label():
    groups = np.arange(800) // 10
    x, y = RNG.normal(size=(80, 6))[groups] + RNG.normal(0, 0.05, (800, 6)), groups % 2
    model = MRLNSClassifier("mrlns_plus", settings=CLOSED_FORM, random_state=0)
    losses = [
        metrics.log_loss(y[400:], model.fit(x[:400], y[:400], groups=known).predict_proba(x[400:]))
        for known in (groups[:400], None)
    ]
    assert losses[0] < 0.78 < 1 < losses[1]


@pytest.mark.parametrize("method", ["mrlns_plus", "net", "constant", "linear", "late", "trees"])
def test_weights_move_the_probabilities_as_repeated_rows_would(method):
    """The input says nothing, and a quarter of the rows are of the first class."""
    x, y = np.ones((400, 1)), np.where(LABELS == 0, "rare", "usual")
    x[:2] = 0
    settings = CLOSED_FORM if method == "mrlns_plus" else {}
    settings = {"epochs": 20, "learning_rate": 0.01, "input_dropout": 0.0} if method == "net" else settings

    def rare(class_weight=None, **more):
        model = MRLNSClassifier(method, class_weight=class_weight, settings=settings, random_state=0)
        return model.fit(x, y, **more).predict_proba(x[-1:])[0, 0]

    assert rare("balanced") == pytest.approx(0.5, abs=0.06)
    assert rare({"rare": 3}, sample_weight=np.where(y == "rare", 3, 1)) == pytest.approx(0.75, abs=0.06)


def test_balanced_classes_count_the_weights_of_their_rows():
    x, y = np.arange(40.0)[:, None], np.repeat([0, 1], [30, 10])
    model = MRLNSClassifier("constant", class_weight="balanced").fit(x, y, sample_weight=1 + 8 * y)
    np.testing.assert_allclose(model.predict_proba(x[:1]), [[0.5, 0.5]], atol=1e-6)


def test_rows_of_weight_zero_change_nothing_and_class_weights_are_saved(tmp_path):
    model = MRLNSClassifier("late", class_weight={0: 2.0})
    expected = model.fit(rows(TRAIN), LABELS[TRAIN]).predict_proba(VIEWS)
    spoiled = {name: np.r_[x[TRAIN], 1e6 * x[TEST]] for name, x in VIEWS.items()}
    found = model.fit(spoiled, LABELS, sample_weight=np.arange(400) < 300).predict_proba(VIEWS)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    model.save(tmp_path / "late.npz")
    assert MRLNSClassifier.load(tmp_path / "late.npz").class_weight == {0: 2.0}


def test_weighted_batches_hold_each_row_its_share_of_times():
    batches = _weighted_batches(np.arange(2, 8), np.array([9, 9, 1, 1, 1, 0.5, 0.5, 2]), 3, seed=0)
    counts = np.array([np.bincount(batches(epoch).ravel(), minlength=8) for epoch in range(200)])
    assert (counts[:, [0, 1, 2, 3, 4, 7]] == [0, 0, 1, 1, 1, 2]).all()
    np.testing.assert_allclose(counts[:, 5:7].mean(axis=0), 0.5, atol=0.1)


def test_validation_rows_expose_features_that_were_fitted_to_the_training_labels():
    leaky = np.eye(4)[np.r_[LABELS[:200], RNG.integers(4, size=200)]] + RNG.normal(0, 0.05, (400, 4))
    x, train, valid = {"honest": VIEWS["a"], "leaky": leaky}, slice(200), slice(200, 300)
    model = MRLNSClassifier("mrlns_plus", settings=CLOSED_FORM, random_state=0)
    assert model.fit(rows(train, x), LABELS[train]).score(rows(TEST, x), LABELS[TEST]) < 0.7
    with pytest.warns(UserWarning, match="'leaky' did far worse on the validation rows"):
        model.fit(rows(train, x), LABELS[train], X_val=rows(valid, x), y_val=LABELS[valid])
    assert model.score(rows(TEST, x), LABELS[TEST]) > 0.85


def test_validation_rows_choose_a_networks_epoch():
    model = MRLNSClassifier("net", epochs=5, input_dropout=0.0, random_state=0)
    best = [model.fit(VIEWS, LABELS, X_val=VIEWS, y_val=y).best_epoch_ for y in (LABELS, (LABELS + 1) % 4)]
    assert best == [4, 0]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"X_val": VIEWS}, "both X_val and y_val"),
        ({"X_val": VIEWS, "y_val": LABELS + 1}, "4, a class that the model was not trained on"),
        ({"X_val": {"a": VIEWS["a"]}, "y_val": LABELS}, "lacks the modality 'b'"),
        ({"X_val": VIEWS, "y_val": LABELS[:9]}, "inconsistent numbers"),
        ({"groups": np.zeros(400)}, "1 group.*Give more groups"),
        ({"groups": [None, *range(399)]}, "groups has a missing label"),
        ({"sample_weight": -np.ones(400)}, "negative"),
        ({"sample_weight": np.ones(3)}, "one weight for each of 400 rows"),
    ],
)
def test_mistakes_are_named(more, words):
    with pytest.raises(ValueError, match=words):
        MRLNSClassifier("mrlns_plus").fit(VIEWS, LABELS, **more)


def test_few_groups_and_a_class_seen_once_give_a_model_and_a_warning():
    model, y = MRLNSClassifier("mrlns_plus", settings=CLOSED_FORM), np.r_[LABELS[:-1], 9]
    with pytest.warns(UserWarning) as caught:
        model.fit(VIEWS, y, groups=np.arange(400) % 3)
    assert all(
        any(words in str(each.message) for each in caught)
        for words in ("3 training groups", "fewer than two")
    )
    assert model.predict_proba(VIEWS).shape == (400, 5)
    assert model.score(VIEWS, y) > 0.97


def test_linear_does_not_lose_four_columns_among_thousands_of_pixels():
    few, pixels = RNG.normal(size=(400, 4)), RNG.normal(size=(400, 2304))
    x, y = {"few": few, "pixels": pixels}, few.sum(axis=1) + RNG.normal(0, 0.3, 400)
    assert MRLNSRegressor("linear").fit(rows(TRAIN, x), y[TRAIN]).score(rows(TEST, x), y[TEST]) > 0.9
    assert MRLNSRegressor("constant").fit(few[:5], [1, 2, 3, 9, 90]).predict(few[:1]) == pytest.approx(3)


@given(st.integers(2, 5), st.integers(0, 99))
def test_the_scores_are_scikit_learns(classes, seed):
    rng = np.random.default_rng(seed)
    y, logs = np.arange(30) % classes, special.log_softmax(rng.normal(size=(6, classes)), axis=1)
    logs = logs[rng.integers(6, size=30)]  # with ties
    guess, chances = logs.argmax(axis=1), np.exp(logs)
    assert class_scores(logs, y) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, guess),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, guess),
            "macro_f1": metrics.f1_score(y, guess, average="macro"),
            "auc": metrics.roc_auc_score(y, chances[:, 1] if classes == 2 else chances, multi_class="ovr"),
            "log_loss": metrics.log_loss(y, chances),
        }
    )


def test_the_missing_and_conflict_protocols():
    labels, own = np.arange(4000) % 5, np.arange(1000, 4000)
    data = Dataset({name: Input(np.zeros((4000, 1)), "vector") for name in "abc"}, labels=labels)
    kept = with_missing(data, own, np.random.default_rng(0)).sources != ABSENT
    shares = pd.Series(kept @ [1, 2, 4]).value_counts(normalize=True)
    assert sorted(shares.index) == [1, 2, 3, 4, 5, 6, 7]
    np.testing.assert_allclose(shares, 1 / 7, atol=0.02)
    sources, noisy = with_conflict(data, own, np.random.default_rng(0), classes=True)
    exchanged = sources != own[:, None]
    assert np.bincount(exchanged.sum(axis=1)).tolist() == [1800, 1200]
    assert (labels[sources] == (labels[own, None] + exchanged) % 5).all() and sources.min() >= 1000
    np.testing.assert_allclose(np.bincount(noisy.sum(axis=1)), [2800, 100, 100], atol=25)
