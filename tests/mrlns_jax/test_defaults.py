import numpy as np
import pytest
import sklearn
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError

from mrlns_jax import Backbone, MRLNSClassifier, MRLNSRegressor
from mrlns_jax.backbones.mlp import MLPBackbone
from mrlns_jax.methods import network
from mrlns_jax.target import Target

X = np.random.default_rng(0).normal(size=(200, 4))
Y = X[:, 0] > X[:, 1]


def test_the_default_method_reads_a_digit_from_half_of_it(tmp_path):
    x, y = sklearn.utils.shuffle(*load_digits(return_X_y=True), random_state=0)
    model = MRLNSClassifier(modalities={"top": slice(0, 32), "bottom": slice(32, 64)}, random_state=0)
    model.fit(x[:400], y[:400]).save(tmp_path / "m.npz")
    x[:, 32:] = np.nan
    assert model.score(x[400:], y[400:]) > 0.85
    assert "top_conflict" in MRLNSClassifier.load(tmp_path / "m.npz").explain(x[:2])


@pytest.mark.parametrize(
    ("params", "method"),
    [
        ({}, "mrlns_plus"),
        ({"backbone": "mlp"}, "mrlns"),
        ({"backbone": MLPBackbone()}, "mrlns"),
        ({"network": {}}, "mrlns"),
        ({"settings": {"backbone": "mlp"}}, "mrlns"),
        ({"method": "net", "backbone": "mlp"}, "net"),
    ],
)
def test_a_backbone_or_a_network_asks_for_the_papers_method(params, method):
    (trial, *_), *_ = MRLNSRegressor(**params)._prepared(X, X[:, 0])
    assert trial.model.name == method


def test_a_backbone_of_the_users_own_reads_the_default_of_any_setting():
    class Mine(Backbone):
        extract = predict = None

    config = network("net", {"code_width": 3}, Target("binary"), Mine()).model.config
    assert (config.code_width, config.hidden) == (3, MLPBackbone.hidden)
    assert not hasattr(config, "hiden")


@pytest.mark.parametrize("name", ["transform", "fit_transform", "get_feature_names_out", "set_output"])
def test_only_a_method_with_codes_is_a_transformer(name):
    assert hasattr(MRLNSClassifier(), name)
    assert not hasattr(MRLNSClassifier("linear"), name)
    assert not hasattr(MRLNSRegressor("trees"), name)


@pytest.mark.parametrize("method", ["linear", "late", "trees"])
def test_the_controls_fit_when_scikit_learn_is_set_to_give_dataframes(method):
    with sklearn.config_context(transform_output="pandas"):
        assert MRLNSClassifier(method, random_state=0).fit(X[:100], Y[:100]).score(X[100:], Y[100:]) > 0.85


def test_a_fit_that_fails_leaves_the_estimator_as_it_was():
    model = MRLNSClassifier("linear")
    with pytest.raises(ValueError, match="bird"):
        model.fit(X, np.where(Y, "cat", "dog"), X_val=X, y_val=["bird"] * 200)
    assert not hasattr(model, "classes_")
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.fit(X, np.where(Y, "yes", "no")).predict(X)
    with pytest.raises(ValueError, match="bird"):
        model.fit(X[:, :2], np.where(Y, "cat", "dog"), X_val=X[:, :2], y_val=["bird"] * 200)
    np.testing.assert_array_equal(model.predict(X), before)


def test_a_fit_that_fails_keeps_the_models_of_several_targets():
    model = MRLNSRegressor("linear").fit(X, X[:, :2])
    before = model.predict(X)
    with pytest.raises(ValueError, match="inconsistent"):
        model.fit(X, X[:9, 0])
    np.testing.assert_array_equal(model.predict(X), before)
