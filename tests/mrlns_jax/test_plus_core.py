import doctest
import warnings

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

from fit_jax.frames import Frames
from fit_jax.saved import read_model, write_model
from mrlns_jax.controls import late, regression, trees
from mrlns_jax.plus import features, fitting, forest, fusion, losses, networks, prediction, ridge
from mrlns_jax.plus.samples import Samples, assign_folds, tabulate
from sweep_jax import Sweep

NO_NETWORKS = fitting.Options(("linear", "kernel", "trees"))
LINEAR = fitting.Options(("linear",))
MODELS = {
    "plus": (lambda samples: fit_plus(samples, [], NO_NETWORKS), prediction.outputs),
    "late": (late.fit, late.outputs),
    "trees": (trees.fit, trees.outputs),
}
each_model = pytest.mark.parametrize(("fit", "outputs"), MODELS.values(), ids=MODELS)


def fit_plus(*arguments):
    return fitting.Fits(*arguments).final()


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
    plan = networks.plan(samples, folds=3)
    results = Sweep(plan.build, plan.data, epochs=plan.epochs).train(plan.runs)
    return samples, results, fit_plus(samples, results)


@pytest.fixture(scope="module")
def three():
    samples = clusters(900, 300, (3.0, 3.0, 3.0))
    return samples, fit_plus(samples, [], NO_NETWORKS)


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
    plan, (_, table, _) = networks.plan(samples, epochs=2), tabulate(samples)
    assert (plan.epochs, plan.runs[0].settings["steps"], len(plan.runs)) == (2, 200, 5)
    for fold, run in enumerate(plan.runs):
        assert set(table.groups[run.batches(1)].flat) == set(table.groups) - set(
            table.groups[table.folds == fold]
        )


def test_a_sequence_gives_windows_and_a_summary_of_its_real_frames():
    flat = features.flattened(Frames(np.array([[[1.0], [3.0], [np.nan]]]), np.array([2])))
    np.testing.assert_allclose(flat, [[1] * 8 + [3] * 8 + [2, 1, 1]])


def test_ridge_equals_scikit_learns(monkeypatch):
    monkeypatch.setattr(ridge, "_MAX_STEPS", 0)
    _, table, _ = tabulate(clusters(weights=np.linspace(0.5, 2, 200))._replace(classes=0))
    x, rows = table.xs[0].astype(float), np.arange(100)
    model = ridge.ridge(lambda block: x[block], np.eye(3), table, rows, 7.0)[-1]
    oracle = Ridge(7.0).fit(x, table.targets, table.weights)
    np.testing.assert_allclose(model["slope"][:, 0], oracle.coef_.ravel(), atol=1e-6)


def test_ridge_on_classes_is_scikit_learns_discriminant(monkeypatch):
    monkeypatch.setattr(ridge, "_MAX_STEPS", 0)
    monkeypatch.setattr(ridge, "_WITHIN", 1)
    _, table, _ = tabulate(clusters(6000, 6000))
    x = table.xs[0].astype(float)
    model = ridge.ridge(lambda block: x[block], np.eye(3), table, table.rows, 1e-6)[-1]
    oracle = LinearDiscriminantAnalysis().fit(x, table.targets.argmax(axis=1))
    found = np.exp(log_softmax(x @ model["slope"] + model["offset"], axis=1))
    np.testing.assert_allclose(found, oracle.predict_proba(x), atol=2e-3)


def test_kernel_ridge_equals_scikit_learns_when_every_row_is_a_landmark(monkeypatch):
    monkeypatch.setattr(ridge, "_MAX_STEPS", 0)
    _, table, _ = tabulate(clusters(strengths=[2.0])._replace(classes=0))
    own, _ = ridge.kernel_outputs(ridge.fit_kernel(table, np.random.default_rng(0))[-1], table.xs)
    kernel, centring = ridge._kernel(ridge._distances(table.xs[0], table.xs[0])), np.eye(100) - 1 / 100
    kernel = centring @ kernel @ centring
    oracle = KernelRidge(0.06, kernel="precomputed").fit(kernel, centring @ table.targets)
    np.testing.assert_allclose(own[:, 0], oracle.predict(kernel), atol=1e-3)


def test_packed_trees_equal_scikit_learns():
    _, table, _ = tabulate(clusters())
    x, rows = np.hstack(table.xs), np.arange(60)
    packed = forest.packed(forest.grow(x, table, rows, 7, 3, min_samples_leaf=2))
    oracle = ExtraTreesClassifier(7, min_samples_leaf=2, random_state=3)
    oracle.fit(x[rows], table.targets[rows].argmax(axis=1))
    np.testing.assert_allclose(forest.forest_mean(packed, x), oracle.predict_proba(x), atol=1e-6)


def test_lates_model_equals_scikit_learns():
    _, table, _ = tabulate(clusters())
    x = table.xs[0].astype(float)
    model = regression.linear_model(x, table, 4.0, np.zeros((4, 3)))
    oracle = LogisticRegression(C=1 / 4, tol=1e-8).fit(x, table.targets.argmax(axis=1))
    np.testing.assert_allclose(model[:-1], oracle.coef_.T, atol=5e-3)


def test_fusion_finds_planted_weights_and_none_is_negative():
    z = np.random.default_rng(0).normal(size=(3, 200, 1))
    found = fusion.nonnegative_fit(z, np.zeros(1), 2 * z[0] + 0.5 * z[1], np.ones(200), np.zeros((3, 3)))
    np.testing.assert_allclose(found, [2, 0.5, 0], atol=1e-6)
    assert fusion.nonnegative_fit(z[:1], np.zeros(1), -z[0], np.ones(200), np.zeros((1, 1))) == 0


@pytest.mark.parametrize("experts", [("networks",), fitting.Options().experts])
def test_xor_needs_both_modalities(xor, experts):
    samples, results, _ = xor
    weights = fit_plus(samples, results, fitting.Options(experts))
    assert accuracy(prediction.outputs(weights, samples.inputs, samples.present), samples) > 0.9
    alone = prediction.outputs(weights, samples.inputs, samples.present & [True, False])
    assert np.abs(np.exp(alone) - 0.5).mean() < 0.06


def test_numpy_networks_equal_the_trained_ones(xor):
    samples, results, _ = xor
    xs, seen = [x[:3].astype(np.float32) for x in samples.inputs], np.array([[1, 1], [1, 0], [0, 1]], bool)
    joint, own = networks.Network(64, 2).apply({"params": results[0].params}, xs, seen)
    ours = networks.network_outputs({"folds": {"0": results[0].params}, "base": np.zeros(2)}, xs)
    np.testing.assert_allclose(ours[0].swapaxes(0, 1), own, atol=1e-4)
    np.testing.assert_allclose(ours[1](seen), joint, atol=1e-4)


def test_weights_are_arrays_that_survive_saving(xor, tmp_path):
    samples, _, weights = xor
    assert all(type(leaf) is np.ndarray and leaf.dtype != object for leaf in jax.tree.leaves(weights))
    write_model(tmp_path / "model", "test", {}, (weights, {}))
    loaded, _ = read_model(tmp_path / "model", "test")[2]
    before, after = (prediction.outputs(w, samples.inputs, samples.present) for w in (weights, loaded))
    np.testing.assert_allclose(before, after, atol=1e-12)


@hypothesis.given(st.lists(st.integers(0, 699), min_size=1, max_size=8), st.sampled_from([np.nan, 1e30, 0]))
def test_a_row_depends_neither_on_others_nor_on_absent_values(xor, rows, filler):
    samples, _, weights = xor
    present = np.array([[1, 1], [1, 0], [0, 1]], bool)[np.arange(700) % 3]
    filled = [np.where(present[:, m, None], x, filler) for m, x in enumerate(samples.inputs)]
    alone = prediction.outputs(weights, samples.inputs, present, np.array(rows[:1]))
    np.testing.assert_allclose(
        prediction.outputs(weights, filled, present, np.array(rows))[:1], alone, atol=1e-9
    )


def test_codes_are_zero_only_where_absent(xor):
    samples, _, weights = xor
    codes = prediction.codes(weights, samples.inputs, samples.present & [True, False])
    assert codes.shape == (700, 2, 64) and codes[:, 0].std(axis=0).all() and not codes[:, 1].any()


def test_a_conflicting_modality_is_named_and_outvoted(three):
    samples, weights = three
    inputs = [*samples.inputs[:2], np.roll(samples.inputs[2], 1, axis=1)]
    clean, found = (
        prediction.explain(weights, x, samples.present).conflict for x in (samples.inputs, inputs)
    )
    assert clean.mean() < 0.05 and found[:, 2].mean() > 0.5 and found[:, :2].mean() < 0.05
    assert accuracy(prediction.outputs(weights, inputs, samples.present), samples) > 0.88


def test_disagreement_by_hand_and_for_values_by_quadrature():
    alone, prior = np.log([[[0.9, 0.1]], [[0.2, 0.8]]]), np.array([0.5, 0.5])
    found = prediction._disagreement(alone, np.ones((2, 1)), prior, 1.0)
    np.testing.assert_allclose(found, -np.log(2 * (0.9 * 0.2 + 0.1 * 0.8)))
    means, variances, grid = np.array([1.0, 0.7, -1.0]), np.array([0.3, 0.5, 0.4]), np.linspace(-8, 8, 801)
    densities = norm.logpdf(grid, means[:, None], np.sqrt(variances)[:, None])
    on_grid = (
        log_softmax(densities, axis=1)[:, None],
        variances[:, None],
        softmax(norm.logpdf(grid, 0.2)),
        1.0,
    )
    found = prediction._disagreement(means[:, None, None], variances[:, None], np.array([0.2]), 1.0)
    np.testing.assert_allclose(found, prediction._disagreement(*on_grid), atol=1e-6)


def test_the_strongest_of_overwhelming_conflicts_wins():
    shares = prediction._shares(np.array([[2000, 3000], [np.log(3), 0]]), np.array([[0.5], [0.5]]))
    np.testing.assert_allclose(shares, [[0, 0, 1], [0.5, 0.5, 0]])


def test_a_corrupt_modality_is_set_aside(three):
    samples, weights = three
    inputs = [*samples.inputs[:2], samples.inputs[2] + 100]
    without = prediction.outputs(weights, inputs, samples.present & [True, True, False])
    np.testing.assert_allclose(prediction.outputs(weights, inputs, samples.present), without)
    assert (prediction.explain(weights, inputs, samples.present).conflict[:, 2] == 1).all()


@pytest.mark.parametrize("classes", [0, 3])
def test_parts_add_up_and_noise_has_none(classes):
    samples = clusters(400, 300, (2.0, 2.0, 2.0, 2.0, 0.0))._replace(classes=classes)
    weights = fit_plus(samples, [], LINEAR)
    present = np.random.default_rng(0).random((400, 5)) < [0.7, 0.7, 0.7, 1, 0.7]
    outputs = prediction.outputs(weights, samples.inputs, present).reshape(400, -1)
    parts = prediction.explain(weights, samples.inputs, present).parts
    base = fusion.constant(weights["prior"])[outputs.argmax(axis=1)]
    np.testing.assert_allclose(parts.sum(axis=1), outputs.max(axis=1) - base, atol=1e-9)
    assert not parts[~present].any() and np.abs(parts[:, 4]).mean() < 0.2 * np.abs(parts[:, 0]).mean()


@pytest.mark.parametrize("pattern", [(True, True), (True, False)])
def test_probabilities_are_near_the_true_ones(pattern):
    samples = clusters(1200, 600, (1.0, 1.0))
    outputs = prediction.outputs(
        fit_plus(samples, [], NO_NETWORKS), samples.inputs, samples.present & pattern
    )
    truth = log_softmax(sum(x for x, seen in zip(samples.inputs, pattern, strict=True) if seen), axis=1)
    assert np.abs(np.exp(outputs) - np.exp(truth))[600:].mean() < 0.05


def test_groups_stop_it_from_trusting_what_it_memorised():
    rng, groups = np.random.default_rng(0), np.arange(600) // 10
    x = rng.normal(size=(60, 10))[groups] + 0.1 * rng.normal(size=(600, 10))
    samples, errors = samples_of([x], rng.integers(2, size=60)[groups], 2, 300), []
    for given in (None, groups):
        outputs = prediction.outputs(
            fit_plus(samples._replace(groups=given), [], NO_NETWORKS), [x], samples.present
        )
        errors.append(fusion.losses(outputs, np.eye(2)[samples.labels])[300:].mean())
    assert errors[1] < 0.8 < errors[0]


def test_validation_rows_expose_features_that_saw_the_labels():
    samples = clusters(600, 200, (2.0, 0.0), valid=np.arange(200, 300))
    samples.inputs[1][:200] += 5 * np.eye(3)[samples.labels[:200]]
    weights = fit_plus(samples, [], NO_NETWORKS)
    assert weights["overfitted"].tolist() == [1]
    assert accuracy(prediction.outputs(weights, samples.inputs, samples.present), samples) > 0.8


def test_held_out_models_have_not_memorised_their_rows():
    rng = np.random.default_rng(0)
    samples = samples_of(
        [rng.normal(size=(200, 30))], rng.integers(2, size=200), 2, 200, groups=np.arange(200) // 4
    )
    models = fitting.Fits(samples, [], NO_NETWORKS).held_out()
    assert sorted(np.concatenate([rows for rows, _ in models])) == list(range(200))
    for rows, weights in models:
        outputs = prediction.outputs(weights, samples.inputs, samples.present, rows)
        assert fusion.losses(outputs, np.eye(2)[samples.labels[rows]]).mean() > 0.6


@each_model
def test_values_from_sequences_and_images(fit, outputs):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200))
    frames = Frames(a[:, None, None] + rng.normal(size=(200, 9, 2)), rng.integers(5, 10, 200))
    samples = samples_of([frames, b[:, None, None, None] + rng.normal(size=(200, 40, 2, 1))], a + b, 0, 120)
    found = outputs(fit(samples), samples.inputs, samples.present, np.arange(120, 200))
    assert np.corrcoef(found, (a + b)[120:])[0, 1] > 0.9


@each_model
def test_weights_shift_the_prior_and_zero_leaves_a_row_out(fit, outputs):
    samples = clusters(strengths=[0.0], classes=2)
    weights = np.where(samples.labels == 1, 4.0, 1.0) * (np.arange(200) < 80)
    found = outputs(fit(samples._replace(weights=weights)), samples.inputs, samples.present)
    fewer = fit(samples._replace(weights=weights, train=np.arange(80)))
    np.testing.assert_array_equal(found, outputs(fewer, samples.inputs, samples.present))
    assert np.exp(found[100:, 1]).mean() > 0.6


@each_model
def test_missing_modalities_in_training_and_prediction(fit, outputs):
    samples = clusters(strengths=(3.0, 3.0, 3.0))
    samples.present[:100, 1] = samples.present[::3, 2] = samples.present[0] = False
    with pytest.warns(UserWarning) as caught:
        weights = fit(samples)
    assert "Modality 1 (counting from 0) is absent" in str(caught[0].message) and "no modality" in str(
        caught[1].message
    )
    with pytest.warns(prediction.NoModalityWarning, match="1 of the rows"):
        found = outputs(weights, samples.inputs, samples.present)
    np.testing.assert_allclose(np.exp(found[0]), weights["prior"], atol=0.01)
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
def test_thin_data_gives_finite_outputs_and_a_warning(fit, outputs, change, warning):
    samples = clusters(train=30)._replace(**change)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert np.isfinite(outputs(fit(samples), samples.inputs, samples.present)).all()
    assert any(warning in str(one.message) for one in caught) and {one.category for one in caught} == {
        UserWarning
    }


@pytest.mark.parametrize(
    ("change", "cure"),
    [
        ({"train": np.arange(1)}, "Give more rows"),
        ({"groups": np.zeros(200, int)}, "Give more groups"),
        ({"classes": 1}, "two classes"),
        ({"present": np.zeros((200, 2), bool)}, "not all missing"),
    ],
)
def test_hopeless_data_names_the_cure(change, cure):
    with pytest.raises(ValueError, match=cure):
        networks.plan(clusters()._replace(**change))
