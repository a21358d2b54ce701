"""The estimators on data as it comes."""

import pickle
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import sparse
from sklearn.model_selection import GridSearchCV, cross_validate

import mrlns_jax
from mrlns_jax import MRLNSClassifier, MRLNSRegressor, Views
from mrlns_jax.inputs import in_model_order

RNG = np.random.default_rng(0)
Y = RNG.permutation(120) % 2
A, B = RNG.normal(size=(120, 4)) + 1.2 * Y[:, None], RNG.normal(size=(120, 4))
IDS = [f"s{i}" for i in range(120)]
TABLE = pd.DataFrame(np.c_[A, B], columns=list("stuvwxyz"))
MIXED = pd.DataFrame(
    {
        "age": np.where(RNG.random(120) < 0.1, np.nan, RNG.integers(18, 80, 120)),
        "town": RNG.choice(np.array(["Ayr", "Bath", None]), 120),
        "member": RNG.random(120) < 0.5,
        "joined": pd.date_range("2020-01-01", periods=120, freq="5D").strftime("%d/%m/%Y"),
        "note": [f"a {('bad', 'good')[y]} film of {n} parts" for n, y in enumerate(Y)],
    }
)
GROUPS = {"facts": slice("age", "joined"), "words": "note"}
QUICK_PLUS = {"settings": {"plus_experts": ("linear", "kernel")}, "random_state": 0}


def chances(x, y=Y, **options):
    return MRLNSClassifier("linear", **options).fit(x, y).predict_proba(x)


@pytest.mark.parametrize("method", ["linear", "late", "mrlns_plus"])
def test_a_raw_table_is_fitted_listed_and_saved(method, tmp_path):
    options = QUICK_PLUS if method == "mrlns_plus" else {}
    model = MRLNSClassifier(method, modalities=GROUPS, **options).fit(MIXED[:90], Y[:90])
    facts = {"age": "number", "town": "category", "member": "boolean", "joined": "date"}
    assert model.column_kinds_ == {"facts": facts, "words": {"note": "text"}}
    assert model.score(MIXED[90:], Y[90:]) > 0.95
    model.save(tmp_path / "m.npz")
    for again in (MRLNSClassifier.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))):
        assert again.column_kinds_ == model.column_kinds_
        np.testing.assert_allclose(again.predict_proba(MIXED.iloc[:, ::-1]), model.predict_proba(MIXED))


def test_every_form_of_a_table_gives_the_same_model():
    polars = pytest.importorskip("polars")
    expected, cells = chances(MIXED), MIXED.astype(object).where(MIXED.notna(), None)
    forms = [
        polars.DataFrame(cells.to_dict("list")).with_columns(polars.col("town").cast(polars.Categorical)),
        MIXED.convert_dtypes(),
        MIXED.astype({"town": "category"}),
        MIXED.to_numpy(),
        cells.to_numpy().tolist(),
    ]
    for form in forms:
        np.testing.assert_allclose(chances(form), expected, atol=1e-4)
    texts = [chances({"note": form(MIXED.note)}) for form in (list, np.array, pd.Series, pd.DataFrame)]
    np.testing.assert_allclose(texts[1:], [texts[0]] * 3, atol=1e-6)


def test_an_empty_cell_is_filled_whether_or_not_training_had_one():
    holed, mean = TABLE.copy(), TABLE.copy()
    holed.iloc[0, 0], mean.iloc[0, 0] = np.nan, TABLE.s.mean()
    assert MRLNSClassifier("linear").fit(holed.to_numpy(), Y).score(TABLE.to_numpy(), Y) > 0.8
    model = MRLNSClassifier("linear").fit(TABLE, Y)
    with pytest.warns(UserWarning, match="empty cells"):
        np.testing.assert_allclose(model.predict_proba(holed), model.predict_proba(mean), atol=1e-6)


def test_kinds_count_the_columns_of_the_whole_array(tmp_path):
    x = np.c_[A, Y * 7 + RNG.integers(0, 2, 120) * 20]
    model = MRLNSClassifier("linear", modalities={"a": [0, 1], "b": [4, 3]}, kinds={4: "category"})
    with pytest.warns(UserWarning, match="gives the label away: 4"):
        assert model.fit(x, Y).column_kinds_["b"] == {"4": "category", "3": "number"}
    model.save(tmp_path / "m.npz")
    loaded = MRLNSClassifier.load(tmp_path / "m.npz")
    assert loaded.score(x, Y) == 1 and loaded.kinds == {4: "category"}


def test_a_sparse_matrix_gives_the_model_of_its_dense_form():
    x, groups = np.where(TABLE > 0.5, TABLE, 0), {"a": slice(0, 4), "b": [4, 6]}
    expected = chances(x, modalities=groups)
    np.testing.assert_allclose(chances(sparse.coo_matrix(x), modalities=groups), expected, atol=1e-5)
    views = {"a": sparse.csc_array(x[:, :4]), "b": x[:, [4, 6]]}
    np.testing.assert_allclose(chances(views), expected, atol=1e-5)


@pytest.mark.slow
def test_what_training_never_saw_vary_has_no_effect():
    rate, options = np.c_[B, np.full(120, 44100)], {"epochs": 2, "input_dropout": 0, "random_state": 0}
    with pytest.warns(UserWarning, match="No training row has 'c'"):
        model = MRLNSClassifier("net", **options).fit({"a": A, "b": rate, "c": B * np.nan}, Y)
    before = model.predict_proba({"a": A, "b": rate, "c": B * np.nan})
    after = model.predict_proba({"a": A, "b": np.c_[B, np.full(120, 48000)], "c": 120 + 15 * B})
    np.testing.assert_array_equal(before, after)


def test_frames_are_joined_by_index():
    a, b, y = pd.DataFrame(A, IDS), pd.DataFrame(B, IDS), pd.Series(Y, IDS)
    x = {"a": a.sample(frac=1, random_state=0), "b": b}
    with pytest.warns(UserWarning, match="joined by index. The rows are in the order of 'a'"):
        model = MRLNSClassifier("linear").fit(x, y)
        assert model.score(x, y) == model.score({"a": A, "b": B}, Y) > 0.8
        views = Views({"a": a[10:], "b": b[:100]})
        with pytest.raises(ValueError, match="y lacks the rows"):
            model.fit(x, y.reset_index(drop=True))
    assert views.index.tolist() == IDS[10:] + IDS[:10] and views["a"][-10:].isna().all(axis=None)
    with pytest.raises(ValueError, match="'c' has none"):
        model.fit(x | {"c": B}, y)
    assert model.fit({"a": a, "b": pd.DataFrame(B)}, Y).score({"a": A, "b": B}, Y) > 0.8
    assert model.fit({"a": a, "b": b}, y[::-1]).score({"a": A, "b": B}, Y) > 0.8
    with pytest.raises(ValueError, match="'a' shares no row name"):
        model.fit({"a": a, "b": b.add_prefix("other ", axis=0)}, Y)


def test_integers_as_names_of_columns():
    with pytest.raises(ValueError, match="may be positions from 0 or names"):
        chances(TABLE.set_axis(range(1, 9), axis=1), modalities={"a": [1, 2], "b": [5]})
    waves = TABLE.set_axis(range(400, 408), axis=1)
    model = MRLNSClassifier("linear", modalities={"a": [400, 401], "b": [405]}).fit(waves, Y)
    expected = chances(TABLE, modalities={"a": ["s", "t"], "b": ["x"]})
    np.testing.assert_allclose(model.predict_proba(waves.iloc[:, ::-1]), expected)


def test_slices_of_names_and_lists_of_views():
    expected = chances({"a": A, "b": B[:, :3]})
    np.testing.assert_allclose(chances([A, B[:, :3]]), expected)
    np.testing.assert_allclose(
        chances(TABLE, modalities={"a": slice(None, "v"), "b": slice("w", "y")}), expected
    )
    with pytest.raises(ValueError, match=r"(?s)modalities: X has no column slice.*no column 'q'"):
        chances(TABLE, modalities={"a": slice("s", "nope"), "b": ["q"]})


def test_a_saved_index_is_no_feature():
    saved = TABLE.reset_index(names="Unnamed: 0")
    for x, groups in [(saved, None), ({"x": saved}, None), (saved, {"x": "*"})]:
        with pytest.warns(UserWarning, match="'Unnamed: 0' is a saved index"):
            np.testing.assert_allclose(chances(x, modalities=groups), chances(TABLE))


def test_views_are_split_by_scikit_learn():
    model = MRLNSClassifier("linear")
    expected = cross_validate(MRLNSClassifier("linear", modalities=GROUPS), MIXED, Y, cv=2)["test_score"]
    views = Views({"facts": MIXED.iloc[:, :4], "words": MIXED.note.tolist()})
    np.testing.assert_allclose(cross_validate(model, views, Y, cv=2)["test_score"], expected)
    views = Views([A, sparse.coo_array(B), mrlns_jax.Frames(B[:, None], np.ones(120, int))])
    search = GridSearchCV(model, {"class_weight": [None, "balanced"]}, cv=2, error_score="raise").fit(
        views, Y
    )
    assert search.best_score_ > 0.8 and search.predict(views).shape == (120,)


def test_the_audit_takes_a_raw_table():
    model = MRLNSClassifier("late", modalities=GROUPS, kinds={"town": "category"})
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "No training row has '")
        table = mrlns_jax.audit_modalities(model, MIXED, Y, cv=2, random_state=0)
    assert table.necessary.tolist() == [False, True]


@pytest.mark.parametrize("method", ["linear", "constant", "mrlns_plus", "net"])
@pytest.mark.slow
def test_several_targets_are_each_predicted_as_on_their_own(method, tmp_path):
    options = {"mrlns_plus": QUICK_PLUS, "net": {"epochs": 2, "random_state": 0}}.get(method, {})
    x, y = {"a": A, "b": B}, pd.DataFrame({"up": 100 + 10 * A[:, 0], "down": -B[:, 1]})
    model = MRLNSRegressor(method, **options).fit(x, y, X_val=x, y_val=y.iloc[:, ::-1])
    alone = MRLNSRegressor(method, **options).fit(x, y.down, X_val=x, y_val=y.down)
    np.testing.assert_allclose(model.predict(x)[:, 1], alone.predict(x))
    assert abs(model.predict(x)[:, 0].mean() - y.up.mean()) < 10
    model.save(tmp_path / "m.npz")
    MRLNSRegressor.load(tmp_path / "m.npz").save(tmp_path / "m.npz")
    loaded = MRLNSRegressor.load(tmp_path / "m.npz")
    np.testing.assert_allclose(loaded.predict(x), model.predict(x))
    np.testing.assert_allclose(loaded.estimators_["down"].predict(x), alone.predict(x))
    with pytest.raises(ValueError, match="one target"):
        model.audit(x, y.up)
    assert model.fit(x, y.up).predict(x).shape == (120,)


@pytest.mark.parametrize(
    ("given", "order"),
    [
        ("audio text vision", "text audio vision"),
        ("Face_AUs speech glove", "glove speech Face_AUs"),
        ("c a b", "c a b"),
        ("audio_1 audio_2 context", "audio_1 audio_2 context"),
    ],
)
def test_text_audio_and_vision_are_matched_by_name(given, order):
    assert in_model_order(given.split()) == order.split()


def test_dmd_given_audio_first_reads_the_text_as_text():
    x = {"audio": A[:, None], "text": B[:, None, :3], "vision": B[:, None, :2]}
    (trial, *_), *_ = MRLNSClassifier(backbone="dmd")._prepared(x, Y)
    assert [each.values.shape[2] for each in trial.data.values] == [3, 4, 2]


class Pooling(mrlns_jax.Backbone):
    def extract(self, inputs, training):
        codes = [mrlns_jax.pooled(x) for x in inputs]
        return mrlns_jax.Codes(codes, codes)

    def predict(self, codes, outputs, training):
        return codes.invariant[0][:, :outputs]


class Flattening(Pooling):
    def extract(self, inputs, training):
        return super().extract([x.reshape(len(x), -1) for x in inputs], training)


def test_padding_is_masked_for_a_backbone_of_ones_own():
    lengths = RNG.integers(1, 6, 120)
    x = {"a": RNG.normal(3, 1, (120, 5, 2)) * (np.arange(5) < lengths[:, None])[..., None]}
    (trial, *_), *_ = MRLNSClassifier(backbone=Pooling())._prepared(x, Y)
    np.testing.assert_array_equal(trial.data.values[0].lengths, lengths)
    (trial, *_), *_ = MRLNSClassifier(backbone=Flattening(), kinds={"a": "vector"})._prepared(x, Y)
    assert trial.data.values[0].shape == (120, 5, 2)


class Encoder(nnx.Module):
    def __init__(self, seed):
        rngs = nnx.Rngs(seed)
        self.linear, self.norm = nnx.Linear(4, 6, rngs=rngs), nnx.BatchNorm(6, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.linear(x)))


def test_an_nnx_encoder_learns_in_a_copy_and_is_saved(tmp_path):
    x, encoder = {"a": A, "b": B}, Encoder(0)
    model = MRLNSClassifier("net", network={"a": encoder}, epochs=15, input_dropout=0, random_state=0).fit(
        x, Y
    )
    assert model.score(x, Y) > 0.8
    weights = model.get_weights()
    first, learned = encoder.linear.kernel[...], weights["params"]["extractor"]["encoder_0"]["linear.kernel"]
    assert 0 < abs(learned - first).max() < 0.3
    np.testing.assert_array_equal(first, Encoder(0).linear.kernel[...])
    assert weights["state"]["extractor"]["batch_stats"]["encoder_0"]["norm.mean"].any()
    model.save(tmp_path / "m.npz")
    loaded = MRLNSClassifier.load(tmp_path / "m.npz", network={"a": Encoder(1)})
    np.testing.assert_allclose(loaded.predict_proba(x), model.predict_proba(x), atol=1e-6)


def test_modalities_may_name_the_remaining_columns():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)), columns=["pa", "Pb", "c", "d"])
    groups = {"other": ["rest:*", "not:d"], "phospho": "case:p*"}
    model = MRLNSClassifier("constant", modalities=groups).fit(table, np.arange(20) % 2)
    assert {name: list(own) for name, own in model.column_kinds_.items()} == {
        "other": ["Pb", "c"],
        "phospho": ["pa"],
    }


def test_an_id_is_left_out_and_groups_the_rows_unless_its_kind_is_declared():
    table = TABLE.assign(patient_id=np.arange(120) // 3)
    with pytest.warns(UserWarning, match="left out as ids: 'patient_id'"):
        model = MRLNSClassifier("linear").fit(table, Y)
    expected = MRLNSClassifier("linear").fit(TABLE, Y, groups=table.patient_id).predict_proba(TABLE)
    np.testing.assert_allclose(model.predict_proba(TABLE), expected, atol=1e-5)
    (trial,), *_ = MRLNSClassifier("linear", kinds={"patient_id": "number"})._prepared(table, Y)
    assert trial.data.groups is None and trial.data.values[0].shape == (120, 9)


def test_copies_share_a_side_of_the_validation_split_and_a_group_for_the_folds():
    rows = np.r_[np.arange(120), RNG.integers(20, size=100)]
    (trial, *_), *_ = MRLNSClassifier("net", random_state=0)._prepared(A[rows], Y[rows])
    assert trial.data.groups.tolist() == rows.tolist()
    assert not set(rows[trial.data.split.train]) & set(rows[trial.data.split.valid])


def test_anndata_objects_and_mudata_are_joined_by_their_cells():
    anndata = pytest.importorskip("anndata")
    a, b = (anndata.AnnData(x, pd.DataFrame(index=IDS)) for x in (A, sparse.csr_matrix(B)))
    lacking = np.where(np.arange(120)[:, None] < 10, np.nan, B)
    expected = chances({"a": A, "b": lacking})
    with pytest.warns(UserWarning, match="joined by index"):
        np.testing.assert_allclose(
            chances({"a": a, "b": b[:9:-1]}, pd.Series(Y, IDS)[::-1]), expected, atol=1e-4
        )
    mudata = types.SimpleNamespace(mod={"a": a[::-1], "b": b[10:]}, obs_names=a.obs_names, var_names=None)
    np.testing.assert_allclose(chances(mudata), expected, atol=1e-4)
    np.testing.assert_allclose(chances(a), chances(A), atol=1e-5)


def test_masked_cells_and_arrow_tables_are_read_as_they_are_meant():
    arrow = pytest.importorskip("pyarrow")
    np.testing.assert_allclose(chances(np.ma.masked_less(A, -1)), chances(np.where(A < -1, np.nan, A)))
    model = MRLNSClassifier("linear").fit(arrow.table(TABLE), Y)
    np.testing.assert_allclose(model.predict_proba(arrow.table(TABLE.iloc[:, ::-1])), chances(TABLE))


def test_a_sequence_that_is_longer_than_in_training_is_refused():
    model = MRLNSClassifier("linear").fit({"a": mrlns_jax.Frames(A[..., None], np.full(120, 4))}, Y)
    with pytest.raises(ValueError, match="a sequence of 8 frames, and the model reads 4"):
        model.predict({"a": mrlns_jax.Frames(np.c_[A, B][..., None], np.full(120, 8))})


@pytest.mark.parametrize("unit", ["D", "ns"])
def test_dates_are_classes_that_survive_saving_but_no_target(unit, tmp_path):
    y = np.array(["2020-01-01", "2021-06-01"], f"datetime64[{unit}]")[Y]
    MRLNSClassifier("linear").fit(A, y).save(tmp_path / "m.npz")
    assert np.mean(MRLNSClassifier.load(tmp_path / "m.npz").predict(A) == y) > 0.8
    for labels in (y, y - y[0], np.array(["a", "b"])[Y]):
        with pytest.raises(ValueError, match="y must be numbers"):
            MRLNSRegressor("linear").fit(A, labels)
    assert MRLNSRegressor("linear").fit(A, A[:, 0].astype(str)).score(A, A[:, 0]) > 0.99
