import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fit_jax.nn.kernels import convolve, to_blocks
from nested_vae_jax.models.denoising import drop_inputs
from nested_vae_jax.models.networks import Networks

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("outputs", [5, 50])
def test_a_convolution_of_blocks_is_lax_conv_with_an_8x8_kernel_and_stride_4(outputs):
    images, kernel = RNG.normal(size=(2, 16, 12, 3)), RNG.normal(size=(8, 8, 3, outputs))
    expected = jax.lax.conv_general_dilated(
        images, kernel, (4, 4), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    block_kernel = jnp.moveaxis(to_blocks(jnp.moveaxis(kernel, -1, 0), 4), 0, -1)
    np.testing.assert_allclose(convolve(to_blocks(images, 4), block_kernel), expected, atol=1e-4)


@pytest.mark.parametrize("network", ["mlp", "conv"])
@pytest.mark.parametrize("shape", [(28, 28), (64, 64, 3), (5, 3), (30, 131, 1), (200, 200, 3)], ids=str)
def test_networks_take_any_image_and_packing_loses_nothing(network, shape):
    networks = Networks(shape, network, (256, 128), 32)
    images = RNG.integers(256, size=(2, *shape), dtype=np.uint8)
    packed = networks.pack(jnp.asarray(images))
    np.testing.assert_allclose(networks.unpack(packed), images / 255, atol=1e-6)
    code = jax.eval_shape(networks.encoder(6).init_with_output, jax.random.key(0), packed)[0]
    assert code.shape == (2, 6)
    assert (
        jax.eval_shape(networks.decoder().init_with_output, jax.random.key(0), code)[0].shape == packed.shape
    )


def test_convolutions_refuse_vectors():
    with pytest.raises(ValueError, match="needs images"):
        Networks((10,), "conv", (256, 128), 32)


def test_dropped_inputs_take_the_batch_mean_and_keep_their_expectation():
    x = jnp.broadcast_to(jnp.array([1.0, 5.0])[:, None, None], (2, 1, 40_001))
    noisy = drop_inputs(jax.random.key(0), x, 0.25)
    assert np.mean(noisy == 3) == pytest.approx(0.25, abs=0.01)
    np.testing.assert_allclose(noisy.mean(axis=(1, 2)), [1, 5], atol=0.03)
    np.testing.assert_array_equal(drop_inputs(jax.random.key(0), x, 0.0), x)
