"""Runs the examples of docs/python.md, and compares what each keeps and forgets with the estimator."""

import contextlib
import functools
import re
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import StandardScaler

from mrlns_jax import MRLNSClassifier, distance_correlation, synthetic_data
from nested_vae_jax import NestedVAE

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "python.md"
TOLERANCE, SEEDS = 0.02, range(3)


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    """For each variable that the page defines, all variables as they were after that example."""
    names, found = {}, {}
    with contextlib.chdir(tmp_path_factory.mktemp("manual")):
        for code in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
            exec(code, names)
            found = dict.fromkeys(names, SimpleNamespace(**names)) | found
    return found


def accuracies(predict):
    """On new rows, and on rows where the spurious variable misleads a model that has not forgotten it."""
    tests = (synthetic_data(20_000, s=0.3, seed=2, reverse=reverse) for reverse in (False, True))
    return np.array([np.mean(predict(test.modalities) == test.labels) for test in tests])


def dependence(encode):
    """The distance correlation of the codes with the true cause, and with the spurious variable.

    Codes may hold less of the second than the estimator's do.
    """
    test = synthetic_data(2000, s=0.3, seed=2)
    codes = encode(test.modalities)
    return np.array([distance_correlation(codes, test.variables[name]) for name in ("sn", "sc")])


def test_mrlns_plus(after):
    own = after["plus"]
    estimator = MRLNSClassifier(random_state=0).fit(own.inputs, own.labels)
    found = accuracies(lambda inputs: own.plus.predict(own.params, own.state, inputs) > 0)
    print(found, expected := accuracies(estimator.predict))
    assert found == pytest.approx(expected, abs=TOLERANCE)
    found = dependence(lambda inputs: np.hstack(own.plus.encode(own.params, own.state, inputs)))
    print(found, expected := dependence(estimator.transform))
    assert found[0] == pytest.approx(expected[0], abs=TOLERANCE)
    assert found[1] < expected[1] + TOLERANCE


def test_mrlns(after):
    own = after["paper"]
    encoder = own.mlp(32, 16)
    estimators = [MRLNSClassifier(network=encoder, random_state=s).fit(own.inputs, own.labels) for s in SEEDS]
    found = accuracies(lambda inputs: jax.vmap(own.paper.predict, (0, 0, None))(*own.weights, inputs) > 0)
    print(found, expected := np.mean([accuracies(each.predict) for each in estimators], axis=0))
    assert found == pytest.approx(expected, abs=TOLERANCE)

    def codes(seed, inputs):
        found = own.paper.encode(*jax.tree.map(lambda x: x[seed], own.weights), inputs)
        return np.hstack([*found.invariant, *found.specific])

    found = np.mean([dependence(functools.partial(codes, seed)) for seed in range(3)], axis=0)
    print(found, expected := np.mean([dependence(each.transform) for each in estimators], axis=0))
    assert found[0] == pytest.approx(expected[0], abs=TOLERANCE)
    assert found[1] < expected[1] + TOLERANCE


def readable(own, encode):
    """How well a random forest tells the digit, and the scanner, from scans of digits that no fit saw."""
    rng, scaler = np.random.default_rng(1), StandardScaler().fit(own.scans)

    def scanned(rows):
        scanner = rng.integers(3, size=len(rows))
        scans = own.pixels[rows] + own.patterns[scanner] + rng.normal(size=(len(rows), 64))
        return np.asarray(encode(np.float32(scaler.transform(scans)))), own.digit[rows], scanner

    (known, *taught), (new, *truths) = scanned(np.tile(own.fitted, 2)), scanned(np.tile(own.new, 20))
    forests = [RandomForestClassifier(50, random_state=0).fit(known, labels) for labels in taught]
    return np.array([forest.score(new, truth) for forest, truth in zip(forests, truths, strict=True)])


def estimators_scores(own, method):
    networks = {"network": own.mlp(128, 64), "decoder": own.mlp(128, 64)}
    rows = np.r_[own.fitted, own.held_out] if method == "nested_vae_plus" else own.fitted  # as on the page
    data = own.x[rows], own.digit[rows], own.scanner[rows]
    estimators = (NestedVAE(method, **networks, random_state=seed).fit(*data) for seed in SEEDS)
    return np.mean([readable(own, each.transform) for each in estimators], axis=0)


def test_nested_vae_plus(after):
    own = after["forgetting"]
    objective, weights = own.forgetting, (own.params, own.state)
    found = readable(own, lambda x: objective.encode(*weights, objective.correct(own.state, x)))
    print(found, expected := estimators_scores(own, "nested_vae_plus"))
    assert found == pytest.approx(expected, abs=TOLERANCE)


def test_nested_vae(after):
    own = after["published"]
    found = readable(own, lambda x: own.published.encode(*own.published_weights, x))
    print(found, expected := estimators_scores(own, "nested_vae"))
    assert found == pytest.approx(expected, abs=TOLERANCE)
