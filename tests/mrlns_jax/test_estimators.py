import subprocess
import sys

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from mrlns_jax import Backbone, Codes, MRLNSClassifier, MRLNSRegressor, Recipe
from mrlns_jax.methods import network
from mrlns_jax.target import Target
from sweep_jax import CheckpointError

RNG = np.random.default_rng(0)
CLASS = RNG.choice(3, 400, p=[0.8, 0.14, 0.06])
LABELS = np.array(["cat", "dog", "eel"])[CLASS]
VIEWS = {
    "sound": 1e6 + 1e3 * (np.eye(3)[CLASS] + RNG.normal(0, 0.15, (400, 3))),
    "sight": np.column_stack([1e-4 * (np.eye(3)[CLASS] + RNG.normal(0, 0.15, (400, 3))), np.ones(400)]),
    "noise": RNG.normal(size=(400, 2)),
}
TABLE = pd.concat([pd.DataFrame(x).add_prefix(name) for name, x in VIEWS.items()], axis=1)
GROUPS = {"sound": ["sound0", "sound1", "sound2"], "rest": slice(3, 9)}
SMALL = {
    "method": "net",
    "hidden": (16,),
    "epochs": 30,
    "learning_rate": 0.01,
    "input_dropout": 0,
    "random_state": 0,
}


def part(rows, views=VIEWS):
    return {name: x[rows].copy() for name, x in views.items()}


@pytest.fixture(scope="module")
def fitted():
    """The paper's method with its defaults, on rows of which some lack a modality."""
    train = part(slice(300))
    train["sound"][::5] = train["sight"][1::5] = np.nan
    return MRLNSClassifier("mrlns", random_state=0).fit(train, LABELS[:300])


def test_the_defaults_learn_rare_classes_from_unscaled_features_with_a_modality_missing(fitted):
    test = part(slice(300, None))
    assert balanced_accuracy_score(LABELS[300:], fitted.predict(test)) > 0.95
    np.testing.assert_allclose(fitted.predict_proba(test).sum(axis=1), 1)
    test["sound"][:] = np.nan
    assert balanced_accuracy_score(LABELS[300:], fitted.predict(test)) > 0.9
    assert fitted.transform(test).shape == (100, 3 * 2 * 16)
    assert fitted.get_feature_names_out()[[0, 16, 32]].tolist() == [
        "sound_invariant_0",
        "sound_specific_0",
        "sight_invariant_0",
    ]


def test_the_audit_tells_the_noise_from_the_two_views_that_suffice(fitted):
    audit = fitted.audit(part(slice(300, None)), LABELS[300:])
    assert audit.alone.noise < 0.9 < audit.alone[["sound", "sight"]].min()
    assert audit.shuffled.noise == audit["all"].noise == fitted.score(part(slice(300, None)), LABELS[300:])


def test_the_audits_pns_is_that_of_the_heads_on_the_codes_and_their_complements(fitted):
    test, truth = part(slice(300, None)), CLASS[300:]
    weights, inputs = tuple(fitted.get_weights().values()), fitted._encoded(test).values
    model = network("mrlns", {}, Target("multiclass", 3))
    codes = [model.codes(weights, inputs, name) for name in ("extractor", "complement")]
    own, other = (np.mean(model.head_outputs(weights, c).argmax(axis=-1) == truth, axis=-1) for c in codes)
    audit = fitted.audit(test, LABELS[300:])
    for index, kind in enumerate(["invariant", "specific"]):
        np.testing.assert_allclose(audit[f"pns_{kind}"], (own - other)[index], atol=1e-6)
        np.testing.assert_allclose(audit[f"pns_lower_{kind}"], np.maximum(own - other, 0)[index], atol=1e-6)
        np.testing.assert_allclose(audit[f"pns_upper_{kind}"], np.minimum(own, 1 - other)[index], atol=1e-6)
        gaps = np.linalg.norm(codes[0][index] - codes[1][index], axis=-1)
        np.testing.assert_allclose(audit[f"delta_median_{kind}"], np.median(gaps, axis=1), rtol=1e-4)


def test_a_saved_model_predicts_the_same_in_a_new_process(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    np.savez(tmp_path / "x.npz", **VIEWS)
    program = (
        "import numpy as np, mrlns_jax; model, x = mrlns_jax.MRLNSClassifier.load('model'), "
        "dict(np.load('x.npz'));np.savez('y.npz', p=model.predict_proba(x), y=model.predict(x))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["p"], fitted.predict_proba(VIEWS), atol=1e-6)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], fitted.predict(VIEWS))
    assert MRLNSClassifier.load(tmp_path / "model").get_params() == fitted.get_params()
    with pytest.raises(ValueError, match="not a MRLNSRegressor"):
        MRLNSRegressor.load(tmp_path / "model")
    (tmp_path / "cut").write_bytes((tmp_path / "model").read_bytes()[:5000])
    with pytest.raises(CheckpointError, match="cut is damaged"):
        MRLNSClassifier.load(tmp_path / "cut")


def test_a_dataframes_columns_are_matched_by_name_after_loading_too(tmp_path):
    values = 500 + 100.0 * CLASS
    model = MRLNSRegressor(modalities=GROUPS, **SMALL).fit(TABLE.assign(note="text"), values)
    assert model.score(TABLE, values) > 0.9
    model.save(tmp_path / "m.npz")
    loaded = MRLNSRegressor.load(tmp_path / "m.npz")
    np.testing.assert_array_equal(loaded.predict(TABLE.iloc[:, ::-1]), model.predict(TABLE))
    with pytest.raises(ValueError, match="no column 'sound1'"):
        loaded.predict(TABLE.drop(columns="sound1"))


@pytest.mark.slow
def test_pipelines_cross_validation_and_grid_search():
    pipeline = make_pipeline(
        SimpleImputer(), MRLNSClassifier(modalities={"a": [0, 1, 2], "b": slice(3, 9)}, **SMALL)
    )
    assert cross_val_score(pipeline, TABLE, LABELS, cv=2).min() > 0.95
    search = GridSearchCV(pipeline, {"mrlnsclassifier__learning_rate": [1e-7, 0.01]}, cv=2, refit=False)
    assert search.fit(TABLE, LABELS).best_params_ == {"mrlnsclassifier__learning_rate": 0.01}


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        return nn.Dropout(0.1, deterministic=not training)(
            nn.BatchNorm(not training, momentum=0.9)(nn.Dense(8)(x))
        )


class Tiny(Backbone):
    def extract(self, inputs, training):
        return Codes([nn.Dense(4)(x) for x in inputs], [nn.Dense(4)(x) for x in inputs])

    def predict(self, codes, outputs, training):
        return nn.Dense(outputs)(jnp.hstack([*codes.invariant, *codes.specific]))


@pytest.mark.parametrize(
    "own", [{"network": {"sound": Encoder()}}, {"backbone": Tiny()}], ids=["network", "backbone"]
)
@pytest.mark.slow
def test_mrlns_attaches_to_a_users_own_flax_code(own, tmp_path):
    model = MRLNSClassifier(**SMALL | {"method": "mrlns"}, **own).fit(part(slice(300)), LABELS[:300])
    assert model.score(part(slice(300, None)), LABELS[300:]) > 0.97
    assert "constraint" in model.history_
    model.save(tmp_path / "m.npz")
    with pytest.raises(ValueError, match="network of your own"):
        MRLNSClassifier.load(tmp_path / "m.npz")
    loaded = MRLNSClassifier.load(tmp_path / "m.npz", **own)
    np.testing.assert_array_equal(loaded.predict_proba(VIEWS), model.predict_proba(VIEWS))


@pytest.mark.slow
def test_hidden_and_a_recipes_patience_apply_to_a_users_own_backbone(tmp_path):
    class Impatient(Tiny):
        recipe = Recipe(patience=2)

    noise = RNG.permutation(LABELS)
    model = MRLNSClassifier(**SMALL | {"method": "aux", "hidden": (5,)}, backbone=Impatient()).fit(
        VIEWS, noise
    )
    assert model.get_weights()["params"]["specific_heads"]["hidden_0"]["kernel"].shape == (3, 4, 5)
    assert len(model.history_["loss"]) == model.best_epoch_ + 1 + 2 < 30


@pytest.mark.slow
def test_input_dropout_in_settings_is_the_same_as_the_argument():
    small = SMALL | {"epochs": 3, "input_dropout": None}
    none, argument, setting = (
        MRLNSClassifier(**small | change).fit(VIEWS, LABELS).history_["loss"]
        for change in ({}, {"input_dropout": 0.8}, {"settings": {"input_dropout": 0.8}})
    )
    np.testing.assert_array_equal(argument, setting)
    assert (setting > none).all()


def test_columns_are_chosen_by_the_binarys_patterns_too():
    groups = {"a": "sound", "b": ["sight1:sight3", "NOISE*"]}
    layouts = MRLNSClassifier("linear", modalities=groups).fit(TABLE, LABELS)._fitted.layouts
    assert [layout["positions"] for layout in layouts.values()] == [[0, 1, 2], [4, 5, 6, 7, 8]]


def test_a_declared_kind_replaces_the_inferred_one():
    x = {"clip": np.tile(VIEWS["sound"][:, None], (1, 5, 1))}
    flat, pooled = (MRLNSClassifier("linear", kinds=k).fit(x, LABELS) for k in (None, {"clip": "sequence"}))
    kernels = [model.get_weights()["params"]["predictor"]["ridge"]["kernel"] for model in (flat, pooled)]
    assert [len(kernel) for kernel in kernels] == [15, 3]
    assert pooled.score({"clip": x["clip"][:, :2]}, LABELS) > 0.97


@pytest.mark.parametrize(
    ("params", "x", "message"),
    [
        ({"method": "mrlsn"}, VIEWS, "method must be one of mrlns_plus, net"),
        ({"kinds": {"sound": "song"}}, VIEWS, "vector, sequence, image.*not sound to song"),
        ({"epochs": 0}, VIEWS, "epochs must be a whole number"),
        ({"settings": {"thetta": 1}}, VIEWS, "no setting 'thetta'"),
        ({"backbone": "dmd"}, TABLE, "needs text, audio and vision"),
        ({"modalities": {"a": ["sound9"]}}, TABLE, "no column 'sound9'"),
        ({}, VIEWS | {"noise": VIEWS["noise"][:399]}, "inconsistent numbers"),
        ({}, VIEWS | {"noise": np.where(np.eye(400, 2, -7), np.nan, 1)[:, None]}, "NaN in part of row 7"),
    ],
)
def test_mistakes_are_named_before_training(params, x, message):
    with pytest.raises(ValueError, match=message):
        MRLNSClassifier(**params).fit(x, LABELS)


def test_missing_and_unknown_labels_are_named(fitted):
    for method in MRLNSClassifier().fit, MRLNSRegressor().fit, fitted.audit:
        with pytest.raises(ValueError, match=r"missing label .* row 399"):
            method(VIEWS, [*LABELS[:-1], np.nan])
    with pytest.raises(ValueError, match="'other', a class that the model was not trained on"):
        fitted.audit(VIEWS, [*LABELS[:-1], "other"])


def test_new_rows_must_have_the_training_modalities(fitted):
    with pytest.raises(ValueError, match="lacks the modality 'sight'"):
        fitted.predict({"sound": VIEWS["sound"]})
    with pytest.raises(ValueError, match="'noise' has 3 features, but the model was trained on 2"):
        fitted.predict(VIEWS | {"noise": VIEWS["sound"]})


@pytest.mark.slow
def test_the_defaults_on_mfeats_six_real_views(real_data):
    views = dict(np.load(real_data / "mfeat" / "uci_mfeat.npz"))
    labels, test = views.pop("label"), np.arange(2000) % 5 == 0
    model = MRLNSClassifier(random_state=0).fit(part(~test, views), labels[~test])
    assert model.score(part(test, views), labels[test]) >= 0.975


def with_checks(**params):
    return parametrize_with_checks(
        [MRLNSClassifier(**params), MRLNSRegressor(**params)],
        expected_failed_checks=lambda estimator: {
            f"check_sample_weight_equivalence_on_{kind}_data": "Repeated rows change the folds and batches."
            for kind in ("dense", "sparse")
        },
    )


@with_checks(epochs=1, settings={"plus_folds": 2})
def test_scikit_learns_checks_of_the_default_method(estimator, check):
    check(estimator)


@pytest.mark.slow
@with_checks(**SMALL)
def test_scikit_learns_checks_of_a_network(estimator, check):
    check(estimator)
