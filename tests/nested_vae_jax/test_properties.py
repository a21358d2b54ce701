"""What holds of every loss, whatever its inputs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import nested_vae_jax as nv


def errors(logits):
    return nv.reconstruction_loss(logits, jnp.full_like(logits, 0.25), batch_axes=2)


def flat(*arrays):
    return [array.reshape(-1, *array.shape[2:]) for array in arrays]


# Each is a function of logits, means and log variances, all 2×B×d.
LOSSES = {
    "nested_vae": lambda o, m, v: nv.nested_vae_loss(jnp.ones_like(o), o, m, v, m, m, v, nested_beta=1)[0],
    "nested_vae_plus": lambda o, m, v: nv.nested_vae_plus_loss(errors(o), m, v, m, m, v, 1.0).total,
    "beta_vae": lambda o, m, v: nv.beta_vae_loss(*flat(errors(o), m, v)),
    "dip_vae_i": lambda o, m, v: nv.dip_vae_i_loss(*flat(errors(o), m, v)),
    "dip_vae_ii": lambda o, m, v: nv.dip_vae_ii_loss(*flat(errors(o), m, v)),
    "info_vae": lambda o, m, v: nv.info_vae_loss(*flat(errors(o), m, v, m, v)),
    "ml_vae": lambda o, m, v: nv.ml_vae_loss(errors(o), m, v, m, v),
    "ada_gvae": lambda o, m, v: nv.ada_gvae_loss(errors(o), m, v),
    "hamaguchi": lambda o, m, v: nv.hamaguchi_loss(errors(o), m, v, m, v).total,
    "mathieu": lambda o, m, v: nv.mathieu_loss(m, v, v, o[..., 0], m, v).total,
    "discriminator": lambda o, m, v: nv.mathieu_discriminator_loss(o, o),
    "contrastive": lambda o, m, v: nv.contrastive_loss(m),
}
COMPILED = {name: jax.jit(jax.value_and_grad(loss, (0, 1, 2))) for name, loss in LOSSES.items()}


@pytest.mark.parametrize("name", LOSSES)
@given(st.integers(0, 99), st.sampled_from([0, 1, 1e4]), st.sampled_from([0, 1e-6, 1, 30]), st.booleans())
@example(0, 1e4, 0, True)
@example(0, 1e4, 1, True)
def test_a_loss_is_bounded_blind_to_order_and_has_finite_gradients(name, seed, logit, scale, twins):
    """With saturated logits, with all codes zero, and with the members of each pair equal."""
    rng = np.random.default_rng(seed)
    drawn = rng.normal(size=(3, 2, 8, 3)) * np.reshape([logit, scale, min(scale, 3)], (3, 1, 1, 1))
    arrays = np.float32(drawn[:, [0, 0]] if twins else drawn)
    value, gradients = COMPILED[name](*arrays)
    assert np.isfinite(value)
    assert np.isfinite(gradients).all()
    assert value >= (-1.3 * 3 if name == "nested_vae_plus" else -1e-4)  # E and A are at most d.
    reordered = [arrays[:, :, rng.permutation(8)]]
    reordered += [] if name == "ada_gvae" else [arrays[:, ::-1]]  # Its δ is a KL, which has a direction.
    for each in reordered:
        np.testing.assert_allclose(COMPILED[name](*each)[0], value, rtol=1e-3, atol=1e-3)


@given(st.integers(0, 99), st.sampled_from(["zhao", "rbf", "inverse_multiquadric"]))
def test_the_mmd_is_symmetric_never_negative_and_zero_on_equal_samples(seed, kernel):
    a, b = np.random.default_rng(seed).normal(size=(2, 6, 3))
    assert nv.squared_mmd(a, b, kernel) == pytest.approx(float(nv.squared_mmd(b, a, kernel)), abs=1e-5)
    assert nv.squared_mmd(a, b, kernel) >= 0
    assert nv.squared_mmd(a, a, kernel) == pytest.approx(0, abs=1e-5)


@given(st.lists(st.tuples(st.integers(0, 50), st.booleans()), min_size=2, max_size=20))
def test_change_accuracy_is_blind_to_scale_and_turns_over_with_the_labels(pairs):
    distances, changed = np.transpose(pairs)
    accuracy = nv.change_accuracy(distances, changed)
    assert 0 <= accuracy <= 1
    assert nv.change_accuracy(4 * distances, 1 - changed) == pytest.approx(1 - accuracy)
