"""The sentiment models' layers and losses, against hand values and plain NumPy."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from fit_jax.nn.functions import drop, mean_discrepancy
from fit_jax.nn.kernels import hashed
from mrlns_jax import Frames, Recipe, pooled
from mrlns_jax.backbones import dmd_losses, misa, transformer
from mrlns_jax.backbones.dmd import convolved
from mrlns_jax.baselines.raven import frames_by_word, shifted
from mrlns_jax.networks.layers import Affine
from mrlns_jax.networks.modalities import resampled, squared_error
from mrlns_jax.networks.recurrent import LSTM
from sweep_jax import Clock

KEY = jax.random.key(0)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def test_resampling_by_hand():
    x = Frames(np.float32([[1, 2, 4, 99], [1, 2, 3, 5], [7, 99, 99, 99]])[..., None], np.int32([3, 4, 1]))
    np.testing.assert_allclose(
        resampled(x, np.int32([2, 2, 2]), 2).values[..., 0], [[4 / 3, 10 / 3], [1.5, 4], [7, 7]], rtol=1e-6
    )
    assert squared_error(np.zeros((3, 4, 1)), x) == (21 + 39 + 49) / 8


@given(st.integers(1, 9), st.integers(1, 9))
def test_resampling_keeps_the_mean_and_leaves_an_aligned_sequence_alone(frames, words):
    x = Frames(normal(1, 9, 2), np.int32([frames]))
    np.testing.assert_allclose(pooled(resampled(x, np.int32([words]), 9)), pooled(x), atol=1e-5)
    np.testing.assert_array_equal(resampled(x, x.lengths, 9).values[0, :frames], x.values[0, :frames])


def test_raven_gives_each_word_its_frames_and_bounds_the_shift():
    words = frames_by_word(
        Frames(np.arange(9.0).reshape(1, 9, 1), np.int32([4])), Frames(normal(1, 3, 1), np.int32([2]))
    )
    assert words.lengths.tolist() == [2, 2, 0]
    assert words.values[:2, :2, 0].tolist() == [[0, 1], [2, 3]]
    moved = shifted(np.float32([[3, 4]] * 3), np.float32([[0, 10], [0, 0.5], [0, 0]]))
    np.testing.assert_allclose(moved, [[3, 5], [3, 4.5], [3, 4]])


@pytest.mark.parametrize("reverse", [False, True])
def test_the_lstm_is_flaxs_on_the_real_frames(reverse):
    x, cell = (
        Frames(normal(2, 5, 3), np.int32([3, 5])),
        LSTM(Affine(normal(3, 16), normal(16)), normal(4, 16)),
    )
    gates = zip("ifgo", *(np.split(w, 4, axis=-1) for w in (*cell.input, cell.recurrent)), strict=True)
    params = {}
    for name, kernel, bias, recurrent in gates:
        params |= {f"i{name}": {"kernel": kernel}, f"h{name}": {"kernel": recurrent, "bias": bias}}
    rnn = nn.RNN(nn.LSTMCell(4), return_carry=True, reverse=reverse)
    (_, expected), _ = rnn.apply({"params": {"cell": params}}, x.values, seq_lengths=x.lengths)
    np.testing.assert_allclose(cell(x, reverse).hidden[:, 0 if reverse else -1], expected, atol=1e-5)


def test_the_convolution_is_laxs():
    x, kernel = Frames(normal(2, 9, 4), np.int32([7, 2])), normal(4, 3, 5)
    expected = jax.lax.conv_general_dilated(
        x.values, kernel, (1,), "VALID", dimension_numbers=("NWC", "IWO", "NWC")
    )
    np.testing.assert_allclose(convolved(x, kernel).values, expected, atol=1e-5)
    assert convolved(x, kernel).lengths.tolist() == [5, 1]


def plain_transformer(x, source, weights):
    """One sample of width 4 with two heads, a step and a head at a time."""

    def embed(stream):
        angles = np.outer(np.arange(1, len(stream) + 1), [1, 1e-4])
        return 2 * stream + np.hstack([np.sin(angles), np.cos(angles)]) * (stream[:, :1] != 0)

    def norm(v, scale, bias):
        return (v - v.mean(1, keepdims=True)) / np.sqrt(v.var(1, keepdims=True) + 1e-5) * scale + bias

    x = embed(x)
    for layer in range(4):
        w = jax.tree.map(lambda leaf, layer=layer: leaf[layer], weights["layers"])
        known = norm(x if source is None else embed(source), *w["norm"])
        q, k, v, mixed = w["query"](norm(x, *w["norm"])), w["key"](known), w["value"](known), np.zeros_like(x)
        for i, head in itertools.product(range(len(x)), (slice(0, 2), slice(2, 4))):
            seen = i + abs(len(k) - len(x)) + 1
            mixed[i, head] = special.softmax(k[:seen, head] @ q[i, head] / np.sqrt(2)) @ v[:seen, head]
        x = x + w["out"](mixed)
        x = x + w["down"](np.maximum(w["up"](norm(x, *w["second_norm"])), 0))
    return norm(x, *weights["norm"])[-1 if source is None else slice(None)]


@pytest.mark.parametrize("sources", [None, 1, 3, 7])
def test_dmds_transformer_equals_a_plain_loop(sources):
    shapes = jax.eval_shape(
        lambda: transformer._Weights().init_with_output({"params": KEY, "dropout": KEY}, 1, 4)[0]
    )
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape[1:]).astype("f4"), shapes)
    x, source = normal(1, 5, 4), sources and normal(1, sources, 4)
    x[0, 3] = 0
    found = jax.jit(lambda job: transformer.transform(job, weights, None, 2, 0.2))(
        transformer.Job(x, source, 0.3)
    )
    np.testing.assert_allclose(found[0], plain_transformer(x[0], sources and source[0], weights), atol=1e-4)


@given(st.lists(st.sampled_from([-2.0, 0.0, 0.4]), min_size=6, max_size=6))
def test_the_margin_loss_equals_its_triplets_one_by_one(labels):
    vectors = normal(6, 3)
    cosines, anchors = vectors @ vectors.T / np.outer(*[np.linalg.norm(vectors, axis=1)] * 2), []
    for i, y in enumerate(labels):
        pairs = [(j, k) for j, k in np.ndindex(6, 6) if j != i and labels[j] == y != labels[k]]
        hinges = [max(0, 0.15 * abs(y - labels[k]) - cosines[i, j] + cosines[i, k]) for j, k in pairs]
        anchors += [np.mean(hinges)] if hinges else []
    found = jax.jit(dmd_losses.margin_loss)(vectors, np.abs(np.subtract.outer(labels, labels)))
    assert found == pytest.approx(np.mean(anchors or [0]), abs=1e-5)


def test_distillation_by_hand_moves_only_the_student():
    """All weight is on vision ← text; audio is at right angles to the others."""
    predictions, vectors = (
        np.float32([[[1]], [[5]], [[3]]]),
        np.float32([[[1, 0, 0]], [[0, 0, 1]], [[3, 4, 0]]]),
    )
    edges, prior = np.eye(6, dtype="f4")[2][:, None], np.eye(6, dtype="f4")[2] / 2
    terms = dmd_losses.distillation_loss(predictions, vectors, edges, prior)
    np.testing.assert_allclose(terms, [10 * 0.5**2, 1.5 * 2, 10 * 1.5 * 0.6], rtol=1e-6)
    grads = jax.grad(lambda p: dmd_losses.distillation_loss(p, vectors, edges, prior).logit)(predictions)
    assert grads.ravel().tolist() == [0, 0, 1.5]


def test_the_decoupling_losses_by_hand_with_finite_gradients_at_zero():
    a, b = np.float32([[1, 0], [-1, 0]]), np.float32([[3, 4], [3, 4]])
    assert dmd_losses.orthogonality_loss(a, b) == pytest.approx(0.3)
    assert misa.difference_loss(a, a) == pytest.approx(1, rel=1e-4)
    assert misa.moment_discrepancy(a, b) == pytest.approx(5 + 1 + 0 + 1 + 0)
    assert mean_discrepancy(a[:1], b[:1]) == pytest.approx(2 - 2 * np.exp(-20 / 4))
    for loss in (
        dmd_losses.orthogonality_loss,
        misa.difference_loss,
        misa.moment_discrepancy,
        mean_discrepancy,
    ):
        assert np.isfinite(jax.grad(loss)(0 * a, 0 * a)).all()


def test_hashed_keys_give_uniform_and_independent_draws():
    keys = [*jax.random.split(hashed(KEY), 3), *(jax.random.fold_in(hashed(KEY), i) for i in range(3))]
    draws = np.stack([jax.random.uniform(key, (20_000,)) for key in keys])
    assert min(stats.kstest(row, "uniform").pvalue for row in draws) > 0.001
    assert np.abs(np.corrcoef([*draws, *np.roll(draws, 1, axis=1)]) - np.eye(12)).max() < 0.03
    dropped = drop(jnp.ones(20_000), 0.3, keys[0])
    assert (np.mean(dropped == 0), dropped.mean()) == pytest.approx((0.3, 1), abs=0.015)


def updates_of(recipe, gradients, steps, errors=()):
    """`errors` are the validation errors that each epoch sees."""
    optimizer, weight, found = recipe.optimizer(), jnp.zeros(1), []
    state, update = optimizer.init(weight), jax.jit(optimizer.update)
    for step, gradient in enumerate(gradients):
        clock = Clock(step % steps, steps, errors[step // steps] if errors else np.inf)
        change, state = update(jnp.full(1, gradient), state, weight, clock=clock)
        found.append(float(change[0]))
    return found


def test_accumulation_clips_the_running_sum_and_applies_an_epochs_short_group():
    """Adam's first step is −rate·sign. The clipped sum is 0.6 − 1, where the plain one would be positive."""
    assert updates_of(Recipe(learning_rate=1, accumulate=10, clip=0.6), [5.0, -1.0], 2) == pytest.approx(
        [0, 1], 1e-4
    )
    moved = np.flatnonzero(updates_of(Recipe(accumulate=3), [1.0] * 14, 7))
    assert moved.tolist() == [2, 5, 6, 9, 12, 13]


def test_the_rate_halves_on_the_sixth_epoch_without_a_gain_and_counts_again():
    errors = [np.inf, 1.0, *[0.99995] * 12]
    rates = -np.array(updates_of(Recipe(learning_rate=1, plateau=6), [1.0] * 28, 2, errors))[1::2]
    np.testing.assert_allclose(rates, [1] * 7 + [0.5] * 6 + [0.25], rtol=1e-3)
