import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from nested_vae_jax import nested_vae_plus_loss
from nested_vae_jax.losses.canonical import PairMoments, shared_coordinates, unwhiten, whiten

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("width", [1, 16, 256])
def test_whitening_agrees_with_scipy_at_any_scale_and_rank(width):
    codes = 7 + 1e3 * RNG.normal(size=(2, 300, width)) * np.geomspace(1, 1e-5, width)
    centred = codes.reshape(-1, width) - codes.mean(axis=(0, 1))
    covariance = centred.T @ centred / len(centred)
    root = scipy.linalg.sqrtm(covariance + 1e-3 * np.trace(covariance) / width * np.eye(width))
    white = whiten(jnp.asarray(codes)).reshape(-1, width)
    np.testing.assert_allclose(white, centred @ np.linalg.inv(root), atol=0.02)
    np.testing.assert_allclose(
        unwhiten(white, PairMoments.of(jnp.asarray(codes))), codes.reshape(-1, width), atol=2
    )


def test_whitening_a_constant_code_has_a_finite_gradient():
    assert np.isfinite(jax.grad(lambda codes: whiten(codes)[0].sum())(jnp.ones((2, 4, 3)))).all()


def test_shared_coordinates_recover_planted_directions_and_drop_the_rest():
    shared = RNG.normal(size=(1, 20_000, 4))
    correlations = np.array([0.9, 0.6, 0.2, 0.0])
    sources = np.sqrt(correlations) * shared + np.sqrt(1 - correlations) * RNG.normal(size=(2, 20_000, 4))
    codes = jnp.asarray(sources @ np.linalg.qr(RNG.normal(size=(4, 4)))[0] * [1, 2, 3, 2] + 5)
    moments = PairMoments.of(codes)
    found = np.asarray(shared_coordinates(codes[0], moments, cutoff=0.5, resolution=0))
    np.testing.assert_allclose(found.std(axis=0), [0.9, 0.6, 0, 0], atol=0.02)
    assert all(abs(np.corrcoef(found[:, k], sources[0, :, k])[0, 1]) > 0.99 for k in (0, 1))
    rounded = shared_coordinates(codes[0], moments, cutoff=0.5, resolution=2)
    np.testing.assert_allclose(np.diff(np.unique(rounded[:, 0])).min(), 2 * 0.9 * np.sqrt(0.1), atol=0.02)


# Four pairs with a one-wide code of variance 4. Three agree, so the correlation is ½.
MEAN = np.array([[2.0, 2, -2, -2], [2, 2, -2, 2]])[..., None]
MEAN = np.concatenate([MEAN, -MEAN], axis=1)  # The mirror image makes the mean zero.
ZEROS = np.zeros_like(MEAN)
ARGUMENTS = (np.full((2, 8), 6.0), MEAN, ZEROS, MEAN / 4, ZEROS + 1, ZEROS, 4.0)


def test_the_loss_by_hand_plain_jitted_and_vmapped():
    # Predicting ρ·w explains ρ² = ¼. The ridge of the whitening takes 0.1% from each figure.
    expected = [2 * (6 + 3 * 2) / 4 - 0.25 - 0.5 * 0.5 + 4 * 0.25 * 0.5, 6, 2, 0.25, 0.5, 0.5]

    def loss(*arguments):
        return jnp.stack(
            nested_vae_plus_loss(*arguments, beta=3, outer_weight=2, agreement_weight=0.5, bottleneck=4)
        )

    np.testing.assert_allclose(loss(*ARGUMENTS), expected, rtol=2e-3)
    mapped = jax.jit(jax.vmap(loss))(*(jnp.stack([a, a]) for a in map(jnp.asarray, ARGUMENTS)))
    np.testing.assert_allclose(mapped, [expected] * 2, rtol=2e-3)


def test_shrinking_the_code_gains_nothing_and_the_bottleneck_leaves_the_prediction_alone():
    def loss(scale, outputs, bottleneck):
        arguments = (ARGUMENTS[0], scale * MEAN, ZEROS, outputs, *ARGUMENTS[4:])
        return nested_vae_plus_loss(*arguments, outer_weight=0, bottleneck=bottleneck).total

    assert jax.grad(loss)(1.0, MEAN / 8, 0.0) == pytest.approx(0, abs=1e-5)
    gradients = [jax.grad(loss, argnums=1)(1.0, MEAN / 8, bottleneck) for bottleneck in (0.0, 5.0)]
    assert gradients[0].any()
    np.testing.assert_allclose(*gradients)


@pytest.mark.parametrize("index", range(len(ARGUMENTS)))
def test_an_extra_axis_on_any_argument_is_refused(index):
    with pytest.raises(ValueError, match="shape"):
        nested_vae_plus_loss(
            *ARGUMENTS[:index], np.asarray(ARGUMENTS[index])[..., None], *ARGUMENTS[index + 1 :]
        )
