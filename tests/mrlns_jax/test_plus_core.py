import copy
import doctest
import warnings
import weakref
from dataclasses import replace
from typing import Any, NamedTuple

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge

from fit_jax.data.dataset import Dataset, Input
from fit_jax.data.splits import Split, assign_folds
from fit_jax.frames import Frames
from fit_jax.model import Trial
from fit_jax.plan import Plan
from fit_jax.saved import read_model, write_model
from mrlns_jax.controls import regression
from mrlns_jax.experts import features, forest, kernel, network, ridge
from mrlns_jax.experts.table import NoModalityWarning, baseline, tabulate
from mrlns_jax.family import FAMILY
from mrlns_jax.plus import conflict, fusion, losses
from mrlns_jax.target import Target
from mrlns_jax.training.predictor import Problem

NO_NETWORKS = ("linear", "kernel", "boosting")
each_model = pytest.mark.parametrize("method", ["mrlns_plus", "late", "trees", "boosting"])


class Samples(NamedTuple):
    """Encoded inputs, with class numbers or, if `classes` is 0, standardised values."""

    inputs: Any
    present: Any
    labels: Any
    classes: int
    train: Any
    valid: Any = np.arange(0)
    weights: Any = None
    groups: Any = None

    @property
    def data(self):
        inputs = {str(m): Input(x, "", present=self.present[:, m]) for m, x in enumerate(self.inputs)}
        split = Split(self.train, self.valid)
        return Dataset(inputs, split, self.labels, self.groups, weights=self.weights)

    @property
    def target(self):
        return Target.of_classes(range(self.classes)) if self.classes else Target("regression")

    def table(self):
        return tabulate(self.data, self.target, 0).train

    def plan(self, method="mrlns_plus", plus_experts=NO_NETWORKS, **settings):
        problem = Problem(self.target, tuple(self.data.inputs))
        model = FAMILY.create(method, {"plus_experts": plus_experts, **settings}, problem)
        return Plan([Trial("run", 0, model, self.data)])

    def fit(self, *arguments, **settings):
        plan = self.plan(*arguments, **settings)
        return plan.fitted(plan.train())[0]

    def outputs(self, fitted, rows=None, **changes):
        """Log-probabilities, or values."""
        rows = np.arange(len(self.labels)) if rows is None else np.array(rows)
        found = fitted.model.outputs(fitted.weights, self._replace(**changes).data, rows)
        return np.log(self.target.probabilities(found)) if self.classes else found

    def explain(self, fitted, **changes):
        return fitted.model.explain(fitted.weights, self._replace(**changes).data)


def samples_of(inputs, labels, classes, train, **others):
    return Samples(
        inputs, np.ones((len(labels), len(inputs)), bool), labels, classes, np.arange(train), **others
    )


def clusters(rows=200, train=100, strengths=(2.0, 2.0), classes=3, **others):
    """Each modality holds the class, times its strength, in unit noise."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(rows) % classes
    inputs = [s * np.eye(classes)[labels] + rng.normal(size=(rows, classes)) for s in strengths]
    return samples_of(inputs, labels, classes, train, **others)


def accuracy(outputs, samples):
    return np.mean((outputs.argmax(axis=1) == samples.labels)[len(samples.train) :])


@pytest.fixture(scope="module")
def xor():
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(700, 3)) for _ in range(2)]
    samples = samples_of(inputs, ((inputs[0][:, 0] > 0) ^ (inputs[1][:, 0] > 0)).astype(int), 2, 400)
    return samples, samples.fit(plus_experts=("networks", *NO_NETWORKS), plus_folds=3)


@pytest.fixture(scope="module")
def three():
    samples = clusters(900, 300, (3.0, 3.0, 3.0))
    return samples, samples.fit()


def test_loss_by_hand():
    targets, joint, own = np.array([1.0, 2.0]), np.array([2.0, 4.0]), np.array([[0, np.nan], [4.0, np.nan]])
    present, weights = np.array([[True, False], [True, False]]), np.array([3.0, 1.0])
    terms = jax.jit(losses.mrlns_plus_loss)(targets, joint, own, present=present, weights=weights)
    np.testing.assert_allclose(terms, [3 * 1 / 2, 3 * (1 + 9) / 2])
    terms = losses.mrlns_plus_loss(np.array([0]), np.log([[0.25, 0.75]]), np.zeros((3, 1, 2)), "multiclass")
    np.testing.assert_allclose(terms, [np.log(4), 3 * np.log(2)], rtol=1e-6)
    assert doctest.testmod(losses) == (0, 3)


@pytest.mark.parametrize("name", ["targets", "joint", "own", "present", "weights"])
def test_loss_refuses_an_extra_axis(name):
    arrays = dict.fromkeys(["targets", "joint", "weights"], np.ones(4))
    arrays |= dict.fromkeys(["own", "present"], np.ones((2, 4)))
    with pytest.raises(ValueError, match=name):
        losses.mrlns_plus_loss(**arrays | {name: arrays[name][..., None]})


@hypothesis.given(
    st.lists(st.integers(-5, 20), min_size=2, max_size=60), st.integers(2, 6), st.integers(0, 9)
)
def test_folds_keep_groups_whole_and_none_is_empty(groups, count, seed):
    groups, count = np.array(groups), min(count, len(set(groups)))
    folds = assign_folds(np.eye(3)[np.arange(len(groups)) % 3], groups, count, seed)
    assert set(folds) == set(range(count))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))


def test_runs_never_see_their_fold_and_epochs_can_be_set():
    samples = clusters(groups=np.arange(200) // 7)
    table = samples.table()
    runs = network.NetworkExpert({"epochs": 2}).runs(table, 0)
    assert (runs[0].settings["steps"], len(runs)) == (200, 5)
    for fold, run in enumerate(runs):
        assert set(table.groups[run.batches(1)].flat) == set(table.groups) - set(
            table.groups[table.folds == fold]
        )


def test_a_sequence_gives_windows_and_a_summary_of_its_real_frames():
    flat = features.flattened(Frames(np.array([[[1.0], [3.0], [np.nan]]]), np.array([2])))
    np.testing.assert_allclose(flat, [[1] * 8 + [3] * 8 + [2, 1, 1]])


def test_ridge_equals_scikit_learns(monkeypatch):
    monkeypatch.setattr(ridge, "_MAX_STEPS", 0)
    table = clusters(weights=np.linspace(0.5, 2, 200))._replace(classes=0).table()
    x, rows = table.xs[0].astype(float), np.arange(100)
    model = ridge.ridge(lambda block: x[block], np.eye(3), table, rows, 7.0)[-1]
    oracle = Ridge(7.0).fit(x, table.targets, table.weights)
    gains = model["slope"][:, 0] / oracle.coef_.ravel()  # The folds give all slopes one more factor.
    np.testing.assert_allclose(gains, gains[0], rtol=1e-6)
    assert gains[0] == pytest.approx(1, abs=0.2)


def test_ridge_on_classes_is_scikit_learns_discriminant(monkeypatch):
    monkeypatch.setattr(ridge, "_MAX_STEPS", 0)
    monkeypatch.setattr(ridge, "_WITHIN", 1)
    table = clusters(6000, 6000).table()
    x = table.xs[0].astype(float)
    model = ridge.ridge(lambda block: x[block], np.eye(3), table, table.rows, 1e-6)[-1]
    oracle = LinearDiscriminantAnalysis().fit(x, table.targets.argmax(axis=1))
    found = np.exp(log_softmax(x @ model["slope"] + model["offset"], axis=1))
    np.testing.assert_allclose(found, oracle.predict_proba(x), atol=2e-3)


def test_kernel_ridge_is_scikit_learns_up_to_the_scale_that_the_folds_give_it(monkeypatch):
    monkeypatch.setattr(ridge, "_MAX_STEPS", 0)
    table, expert = clusters(strengths=[2.0])._replace(classes=0).table(), kernel.KernelRidge({})
    monkeypatch.setattr(kernel, "_drawn", lambda x, draws: np.resize(x, (len(draws), 3)))  # every row
    own, _ = expert.outputs(expert.fit(table, 0, ())[-1], table.xs)
    gram, centring = kernel._kernel(kernel._distances(table.xs[0], table.xs[0])), np.eye(100) - 1 / 100
    gram = centring @ gram @ centring
    oracle = KernelRidge(0.06, kernel="precomputed").fit(gram, centring @ table.targets).predict(gram)
    np.testing.assert_allclose((own[:, 0] - own.mean()) / own.std(), oracle / oracle.std(), atol=1e-3)


def test_packed_trees_equal_scikit_learns():
    table = clusters().table()
    x, rows = np.hstack(table.xs), np.arange(60)
    packed = forest.packed(forest.grow(x, table, rows, 7, 3, min_samples_leaf=2))
    oracle = ExtraTreesClassifier(7, min_samples_leaf=2, random_state=3)
    oracle.fit(x[rows], table.targets[rows].argmax(axis=1))
    np.testing.assert_allclose(forest.forest_mean(packed, x), oracle.predict_proba(x), atol=1e-6)


def test_a_regression_has_the_penalty_asked_for_and_keeps_an_absent_class_possible():
    table = clusters(2000, 2000).table()
    x, (model,) = table.xs[0].astype(float), regression.regressions(table, 0, [4.0])
    oracle = LogisticRegression(C=1 / 4, tol=1e-8).fit(x, table.targets.argmax(axis=1))
    np.testing.assert_allclose(model[:-1], oracle.coef_.T, atol=0.02)
    (model,) = regression.regressions(table.take(np.flatnonzero(table.targets[:, 0])), 0, [4.0])
    assert 1e-5 < softmax(model[-1])[1] < 0.1


def test_fusion_finds_planted_weights_and_none_is_negative():
    z = np.random.default_rng(0).normal(size=(3, 200, 1))
    found = fusion.nonnegative_fit(z, np.zeros(1), 2 * z[0] + 0.5 * z[1], np.ones(200), np.zeros((3, 3)))
    np.testing.assert_allclose(found, [2, 0.5, 0], atol=1e-6)
    assert fusion.nonnegative_fit(z[:1], np.zeros(1), -z[0], np.ones(200), np.zeros((1, 1))) == 0


@pytest.mark.parametrize("alone", [True, False], ids=["networks", "all"])
def test_xor_needs_both_modalities(xor, alone):
    samples, fitted = xor
    fitted = samples.fit(plus_experts=("networks",), plus_folds=3) if alone else fitted
    assert accuracy(samples.outputs(fitted), samples) > 0.9
    one = samples.outputs(fitted, present=samples.present & [True, False])
    assert np.abs(np.exp(one) - 0.5).mean() < 0.06


def test_numpy_networks_equal_the_trained_ones(xor):
    samples, params = xor[0], xor[1].results[0].params
    xs, seen = [x[:3].astype(np.float32) for x in samples.inputs], np.array([[1, 1], [1, 0], [0, 1]], bool)
    model = xor[1].weights[0]["experts"]["networks"] | {"folds": {"0": params}, "base": np.zeros(2)}
    joint, own, _ = network.FoldNetwork(64, 64, 2).apply(
        {"params": params}, network.embedded(model, xs), seen
    )
    ours = network.NetworkExpert({}).outputs(model, xs)
    np.testing.assert_allclose(ours[0].swapaxes(0, 1), own, atol=1e-4)
    np.testing.assert_allclose(ours[1](seen), joint, atol=1e-4)


def test_weights_are_arrays_that_survive_saving(xor, tmp_path):
    samples, fitted = xor
    assert all(type(leaf) is np.ndarray and leaf.dtype != object for leaf in jax.tree.leaves(fitted.weights))
    write_model(tmp_path / "model", "test", {}, fitted.weights)
    loaded = replace(fitted, weights=read_model(tmp_path / "model", "test")[2])
    np.testing.assert_allclose(samples.outputs(fitted), samples.outputs(loaded), atol=1e-12)


def test_the_order_of_the_families_does_not_change_a_fitted_model(xor):
    samples, fitted = xor
    model = copy.copy(fitted.model)
    model.experts = dict(reversed(model.experts.items()))
    np.testing.assert_allclose(samples.outputs(replace(fitted, model=model)), samples.outputs(fitted))


def test_seeds_and_methods_share_one_table_for_as_long_as_the_data_lives():
    data, target = clusters().data, clusters().target
    first, second = (tabulate(data, target, seed).train for seed in (0, 1))
    assert first.xs[0] is second.xs[0] and (first.folds != second.folds).any()
    columns = weakref.ref(first.xs[0])
    del data, first, second
    assert columns() is None


@hypothesis.given(st.lists(st.integers(0, 699), min_size=1, max_size=8), st.sampled_from([np.nan, 1e30, 0]))
def test_a_row_depends_neither_on_others_nor_on_absent_values(xor, rows, filler):
    samples, fitted = xor
    samples = samples._replace(present=np.array([[1, 1], [1, 0], [0, 1]], bool)[np.arange(700) % 3])
    filled = [np.where(samples.present[:, m, None], x, filler) for m, x in enumerate(samples.inputs)]
    alone = samples.outputs(fitted, rows[:1])
    np.testing.assert_allclose(samples.outputs(fitted, rows, inputs=filled)[:1], alone, atol=1e-9)


def test_codes_are_zero_only_where_absent(xor):
    samples, fitted = xor
    codes = fitted.model.codes(fitted.weights, samples._replace(present=samples.present & [True, False]).data)
    assert np.shape(codes) == (2, 700, 64) and codes[0].std(axis=0).all() and not codes[1].any()


def test_a_conflicting_modality_is_named_and_outvoted(three):
    samples, fitted = three
    inputs = [*samples.inputs[:2], np.roll(samples.inputs[2], 1, axis=1)]
    clean, found = (samples.explain(fitted, inputs=x).conflict for x in (samples.inputs, inputs))
    assert clean.mean() < 0.05 and found[:, 2].mean() > 0.5 and found[:, :2].mean() < 0.05
    assert accuracy(samples.outputs(fitted, inputs=inputs), samples) > 0.88


def test_disagreement_by_hand_and_for_values_by_quadrature():
    alone, prior = np.log([[[0.9, 0.1]], [[0.2, 0.8]]]), np.array([0.5, 0.5])
    found = conflict._disagreement(alone, np.ones((2, 1)), prior, 1.0)
    np.testing.assert_allclose(found, -np.log(2 * (0.9 * 0.2 + 0.1 * 0.8)))
    means, variances, grid = np.array([1.0, 0.7, -1.0]), np.array([0.3, 0.5, 0.4]), np.linspace(-8, 8, 801)
    densities = norm.logpdf(grid, means[:, None], np.sqrt(variances)[:, None])
    on_grid = (
        log_softmax(densities, axis=1)[:, None],
        variances[:, None],
        softmax(norm.logpdf(grid, 0.2)),
        1.0,
    )
    found = conflict._disagreement(means[:, None, None], variances[:, None], np.array([0.2]), 1.0)
    np.testing.assert_allclose(found, conflict._disagreement(*on_grid), atol=1e-6)


def test_the_strongest_of_overwhelming_conflicts_wins():
    shares = conflict._shares(np.array([[2000, 3000], [np.log(3), 0]]), np.array([[0.5], [0.5]]))
    np.testing.assert_allclose(shares, [[0, 0, 1], [0.5, 0.5, 0]])


def test_of_two_modalities_that_disagree_the_corrupt_one_is_set_aside():
    samples = clusters(600, 300, (3.0, 3.0), classes=8)
    fitted, noise = samples.fit(), np.random.default_rng(1).normal(0, 8, (600, 8))
    inputs = [samples.inputs[0], samples.inputs[1] + noise]
    blamed = samples.explain(fitted, inputs=inputs).conflict.mean(axis=0)
    assert blamed[1] > 0.5 and blamed[0] < 0.05
    alone = accuracy(samples.outputs(fitted, present=samples.present & [True, False]), samples)
    assert accuracy(samples.outputs(fitted, inputs=inputs), samples) > alone - 0.08


@pytest.mark.parametrize("classes", [0, 3])
def test_parts_add_up_and_noise_has_none(classes):
    samples = clusters(400, 300, (2.0, 2.0, 2.0, 2.0, 0.0))._replace(classes=classes)
    fitted = samples.fit(plus_experts=("linear",))
    present = np.random.default_rng(0).random((400, 5)) < [0.7, 0.7, 0.7, 1, 0.7]
    outputs = samples.outputs(fitted, present=present).reshape(400, -1)
    parts = samples.explain(fitted, present=present).parts
    base = baseline(samples.table().prior)[outputs.argmax(axis=1)]
    np.testing.assert_allclose(parts.sum(axis=1), outputs.max(axis=1) - base, atol=1e-9)
    assert not parts[~present].any() and np.abs(parts[:, 4]).mean() < 0.2 * np.abs(parts[:, 0]).mean()


@pytest.mark.parametrize("pattern", [(True, True), (True, False)])
def test_probabilities_are_near_the_true_ones(pattern):
    samples = clusters(1200, 600, (1.0, 1.0))
    outputs = samples.outputs(samples.fit(), present=samples.present & pattern)
    truth = log_softmax(sum(x for x, seen in zip(samples.inputs, pattern, strict=True) if seen), axis=1)
    assert np.abs(np.exp(outputs) - np.exp(truth))[600:].mean() < 0.05


def test_groups_stop_it_from_trusting_what_it_memorised():
    rng, groups = np.random.default_rng(0), np.arange(600) // 10
    x = rng.normal(size=(60, 10))[groups] + 0.1 * rng.normal(size=(600, 10))
    samples, errors = samples_of([x], rng.integers(2, size=60)[groups], 2, 300), []
    for given in (None, groups):
        outputs = samples.outputs(samples._replace(groups=given).fit())
        errors.append(fusion.losses(outputs, np.eye(2)[samples.labels])[300:].mean())
    assert errors[1] < 0.8 < errors[0]


@pytest.mark.parametrize("train", [200, 300], ids=["apart", "trained on too"])
def test_validation_rows_expose_features_that_saw_the_labels(train):
    samples = clusters(600, train, (2.0, 0.0), valid=np.arange(200, 300))
    samples.inputs[1][:200] += 5 * np.eye(3)[samples.labels[:200]]
    with pytest.warns(UserWarning, match="'1' did far worse"):
        fitted = samples.fit()
    assert fitted.weights[0]["overfitted"].tolist() == [1]
    assert accuracy(samples.outputs(fitted), samples) > 0.8


def test_held_out_models_have_not_memorised_their_rows():
    rng = np.random.default_rng(0)
    samples = samples_of(
        [rng.normal(size=(200, 30))], rng.integers(2, size=200), 2, 200, groups=np.arange(200) // 4
    )
    (trial,), fitted = samples.plan().trials, samples.fit()
    models = trial.model.held_out(trial, ())
    assert sorted(np.concatenate([rows for rows, _ in models])) == list(range(200))
    for rows, weights in models:
        outputs = samples.outputs(replace(fitted, weights=weights), rows)
        assert fusion.losses(outputs, np.eye(2)[samples.labels[rows]]).mean() > 0.6


@each_model
def test_values_from_sequences_and_images(method):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200))
    frames = Frames(a[:, None, None] + rng.normal(size=(200, 9, 2)), rng.integers(5, 10, 200))
    samples = samples_of([frames, b[:, None, None, None] + rng.normal(size=(200, 40, 2, 1))], a + b, 0, 120)
    assert np.corrcoef(samples.outputs(samples.fit(method))[120:], (a + b)[120:])[0, 1] > 0.9


@each_model
def test_weights_shift_the_prior_and_zero_leaves_a_row_out(method):
    samples = clusters(strengths=[0.0], classes=2)
    samples = samples._replace(weights=np.where(samples.labels == 1, 4.0, 1.0) * (np.arange(200) < 80))
    found = samples.outputs(samples.fit(method))
    np.testing.assert_array_equal(found, samples.outputs(samples._replace(train=np.arange(80)).fit(method)))
    assert np.exp(found[100:, 1]).mean() > 0.6


@each_model
def test_missing_modalities_in_training_and_prediction(method):
    samples = clusters(strengths=(3.0, 3.0, 3.0))
    samples.present[:100, 1] = samples.present[::3, 2] = samples.present[0] = False
    with pytest.warns(UserWarning) as caught:
        fitted = samples.fit(method)
    assert "no modality" in str(caught[0].message)
    with pytest.warns(NoModalityWarning, match="1 of the rows"):
        found = samples.outputs(fitted)
    np.testing.assert_allclose(np.exp(found[0]), fitted.weights[0]["prior"], atol=0.01)
    assert accuracy(found, samples) > 0.9


@each_model
@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"train": np.arange(2)}, "2 folds replace 5"),
        ({"train": np.arange(3), "classes": 0}, "3 folds replace 5"),
        ({"groups": np.arange(200) % 2}, "2 training groups"),
        ({"labels": np.where(np.arange(200) == 5, 2, np.arange(200) % 2)}, "1 of the classes"),
        ({"inputs": [np.ones((200, 2))] * 2}, "is constant"),
        ({"present": np.column_stack([np.ones(200, bool), np.arange(200) == 5])}, "is constant"),
    ],
)
def test_thin_data_gives_finite_outputs_and_a_warning(method, change, warning):
    samples = clusters(train=30)._replace(**change)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert np.isfinite(samples.outputs(samples.fit(method))).all()
    assert any(warning in str(one.message) for one in caught) and {one.category for one in caught} == {
        UserWarning
    }


@pytest.mark.parametrize(
    ("change", "cure"),
    [
        ({"train": np.arange(1)}, "Give more rows"),
        ({"groups": np.zeros(200, int)}, "Give more groups"),
        ({"present": np.zeros((200, 2), bool)}, "not all missing"),
    ],
)
def test_hopeless_data_names_the_cure(change, cure):
    with pytest.raises(ValueError, match=cure):
        clusters()._replace(**change).plan()
