"""MulT and Self-MM without PyTorch: label generation by hand, learning rates, saving and resuming."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fit_jax.frames import Frames
from mrlns_jax import MRLNSClassifier, MRLNSRegressor
from mrlns_jax.baselines.self_mm import Bank
from mrlns_jax.methods import network
from mrlns_jax.networks.layers import Linear
from mrlns_jax.target import Target
from sweep_jax import Clock, Run, Sweep, shuffled_batches

KEY = jax.random.key(0)
ROWS, TRUTH = np.arange(3), np.float32([2, -3, 0])
updated = jax.jit(Bank.updated)


def column(*values):
    return np.float32(values)[:, None]


def visited_once(truth=TRUTH):
    """The fused task's centres are at 4 and 0, and the one modality's are at 3 and −3."""
    return updated(Bank.empty(4, (1, 1)), ROWS, truth, [column(4, 0, 9), column(3, -3, 9)])


def test_the_first_visit_keeps_the_true_labels_and_leaves_zeros_out_of_the_centres():
    bank = visited_once()
    np.testing.assert_array_equal(bank.labels, [[2, -3, 0, 0]] * 2)
    np.testing.assert_array_equal(np.hstack(bank.sums), [[4, 3], [0, -3]])
    np.testing.assert_array_equal(bank.counts, np.ones((2, 2)))
    np.testing.assert_array_equal(bank.targets(np.array([1, 3]), np.float32([-3, 1])), [[-3, 1]] * 2)


def test_generated_labels_match_hand_values():
    # The fused α is (2, −2/3, 2), and the modality's is (1, −1/2, 4).
    features = [column(3, 1, 3), column(1, -1, 2)]
    proposed = np.array([1 / 2 + 1 / 2, -9 / 8 - 17 / 12, 0 + 1])
    second = updated(visited_once(), ROWS, TRUTH, features)
    np.testing.assert_allclose(second.labels[:, :3], [TRUTH, TRUTH / 3 + 2 / 3 * proposed], atol=1e-6)
    # The neutral clip's unimodal label is now positive, so it has joined that centre.
    np.testing.assert_array_equal(np.hstack(second.sums), [[3, 1 + 2], [1, -1]])
    np.testing.assert_array_equal(second.counts, [[1, 1], [2, 1]])

    # Now α is 1 and 4, so the proposal is 4 + 2.5, which the largest true label bounds.
    third = updated(second, ROWS, TRUTH, [column(7 / 3, 1, 3), column(13 / 12, -1, 2)])
    assert third.labels[1, 0] == pytest.approx((4 / 3 + 3) / 2)


def test_labels_of_one_sign_stay_as_they_are():
    truth = np.float32([2, 3, 1])
    bank = updated(visited_once(truth), ROWS, truth, [column(3, 1, 3), column(1, -1, 2)])
    np.testing.assert_array_equal(bank.labels[:, :3], [truth] * 2)


def test_the_running_centres_equal_the_means_of_the_stored_features_when_rows_repeat():
    rng, bank, visits = np.random.default_rng(0), Bank.empty(10, (3, 2)), np.zeros(10)
    truth = np.float32(rng.normal(size=10))
    for _ in range(50):
        rows = rng.integers(10, size=6)
        bank = updated(bank, rows, truth[rows], [np.float32(rng.normal(size=(6, d))) for d in (3, 2)])
        visits[np.unique(rows)] += 1
    bank = jax.device_get(bank)
    np.testing.assert_array_equal(bank.visits, visits)
    assert (np.sign(bank.labels[1]) != np.sign(truth)).any()
    for labels, features, sums, counts in zip(*bank[1:5], strict=True):
        for side, members in enumerate([labels > 0, labels < 0]):
            np.testing.assert_allclose(sums[side] / counts[side], features[members].mean(axis=0), atol=1e-5)


def clips(count=24):
    """Returns text as sequences, audio and vision as vectors, and a label that the text decides."""
    rng = np.random.default_rng(0)
    shapes = {"text": (3, 4), "audio": (3,), "vision": (2,)}
    inputs = {name: np.float32(rng.normal(size=(count, *shape))) for name, shape in shapes.items()}
    return inputs, inputs["text"][..., 0].sum(axis=1)


def data_of(inputs, labels):
    text = Frames(inputs["text"], np.full(len(labels), 3, np.int32))
    rows = np.arange(len(labels), dtype=np.int32)
    return {"inputs": [text, inputs["audio"], inputs["vision"]], "label": labels, "row": rows}


class TinyEncoder(Linear):
    def __call__(self, x):
        return Frames(super().__call__(x.values), x.lengths)


def test_self_mm_has_a_rate_for_each_encoder_and_no_convolution_on_a_tuned_one():
    method = network("self_mm", {"accumulate": 1}, Target("regression"), None, TinyEncoder(4)).method(rows=24)
    shapes = jax.eval_shape(method.init, KEY, data_of(*clips()))[0]
    ones = jax.tree.map(lambda x: np.ones(x.shape, "f4"), shapes)

    @jax.jit
    def first_update(ones):
        clock = Clock(jnp.int32(0), 9, jnp.inf)
        return method.optimizer.update(ones, method.optimizer.init(ones), ones, clock=clock)[0]

    updates = first_update(ones)
    np.testing.assert_allclose(updates["text"]["kernel"], -5e-5, rtol=1e-4)
    np.testing.assert_allclose(updates["objective"]["audio_features"]["kernel"], -1e-3, rtol=1e-4)
    for layer, weights in updates["predictor"].items():
        np.testing.assert_allclose(
            jax.tree.leaves(weights)[0], -1e-3 if "fused" in layer else -5e-3, rtol=1e-4
        )


def build():
    return network("self_mm", {"accumulate": 1}, Target("regression")).method(rows=24)


@pytest.mark.slow
def test_self_mm_resumes_with_its_generated_labels(tmp_path):
    data, runs = data_of(*clips()), [Run("a", 0, shuffled_batches(np.arange(16), 8, 0))]
    (unbroken,) = Sweep(build, data, epochs=4).train(runs)
    (short,) = Sweep(build, data, epochs=2).train(runs, tmp_path)
    (resumed,) = Sweep(build, data, epochs=4).train(runs, tmp_path)
    jax.tree.map(np.testing.assert_array_equal, *((r.params, r.state) for r in (resumed, unbroken)))
    before, after = (r.state["objective"]["generated"]["labels"]["bank"] for r in (short, resumed))
    np.testing.assert_array_equal(after["visits"], [4] * 16 + [0] * 8)
    assert (before["labels"][1:, :16] != data["label"][:16]).all()
    np.testing.assert_array_equal(resumed.history["task_unimodal"] > 0, [False, False, True, True])


@pytest.mark.parametrize("method", ["self_mm", pytest.param("mult", marks=pytest.mark.slow)])
def test_a_regressor_learns_and_predicts_the_same_after_loading(method, tmp_path):
    inputs, labels = clips()
    model = MRLNSRegressor(method, epochs=40, validation_fraction=0, input_dropout=0, random_state=0)
    predictions = model.fit(inputs, labels).predict(inputs)
    assert np.corrcoef(predictions, labels)[0, 1] > 0.7
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(MRLNSRegressor.load(tmp_path / "model").predict(inputs), predictions)


def test_self_mm_refuses_classes():
    inputs, labels = clips()
    with pytest.raises(ValueError, match="self_mm is for regression only"):
        MRLNSClassifier("self_mm").fit(inputs, labels > 0)


def test_mult_takes_classes_and_has_one_tap_for_a_vector():
    model, data = network("mult", {}, Target("multiclass", 4)), data_of(clips()[0], np.zeros(24, np.int32))
    weights = jax.eval_shape(model.init, KEY, data)
    assert jax.eval_shape(model.predict, weights, data["inputs"]).shape == (24, 4)
    assert weights[0]["predictor"]["audio_convolution"]["kernel"].shape == (3, 1, 50)
