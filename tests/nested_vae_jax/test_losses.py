import functools
from math import exp, log

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

import nested_vae_jax as nv

MEAN = np.array([[1.0, 2], [-1, 0], [3, 1]])
LOG_VARIANCE = np.log([[1, 0.25], [0.5, 1], [1.5, 0.25]])
KL = np.array([2.818147, 0.596574, 5.365415])
ERRORS = np.array([1.0, 2, 3])
SAMPLES = np.array([[1.0, 2, 0], [-1, 0, 1], [3, 1, 0]])
PRIOR = np.array([[0.0, 0, 0], [1, 0, 1], [0, -1, 0]])
# The first two rows as one pair, 2×1×2.
PAIR, PAIR_ERRORS, STANDARD = (MEAN[:2, None], LOG_VARIANCE[:2, None]), ERRORS[:2, None], np.zeros((2, 1, 2))
NESTED = (
    np.array([[[1.0, 0]], [[0, 0]]]),  # inputs
    np.zeros((2, 1, 2)),  # outputs: p = ½ everywhere
    *PAIR,
    np.array([[[0.0, 0]], [[1, -1]]]),  # nested outputs: 1 from (−1, 0), and 9 from (1, 2)
    np.array([[[2.0]], [[0]]]),
    np.zeros((2, 1, 1)),
)
OUTER = 4 * log(2), KL[:2].sum()
HAMAGUCHI_ACTIVATION = -0.5 * (log(0.25) + log(0.75)) * 2 + (1 / 0.5 + 1 / 0.25) / 2

# A function, its arguments and the value worked by hand.
CASES = {
    "kl": (nv.gaussian_kl, (MEAN, LOG_VARIANCE), KL),
    "bernoulli": (nv.reconstruction_loss, ([[log(3), log(3)]], [[1.0, 0]]), [log(4 / 3) + log(4)]),
    "gaussian": (
        functools.partial(nv.reconstruction_loss, likelihood="gaussian"),
        ([[1.0, 2]], [[3.0, 1]]),
        [5],
    ),
    "nested_vae": (nv.nested_vae_loss, NESTED, [0.5 * sum(OUTER) + 5, *OUTER, 10, 2]),
    "nested_vae, weighted": (
        functools.partial(nv.nested_vae_loss, beta=2, nested_beta=3, outer_weight=5, nested_weight=7),
        NESTED,
        [5 * (OUTER[0] + 2 * OUTER[1]) + 7 * (10 + 3 * 2), *OUTER, 10, 2],
    ),
    "beta_vae": (nv.beta_vae_loss, (ERRORS, MEAN, LOG_VARIANCE), 2 + 4 * 2.926712),
    "dip_vae_i": (nv.dip_vae_i_loss, (ERRORS, MEAN, LOG_VARIANCE), 2 + 2.926712 + 297.777778),
    "dip_vae_ii": (nv.dip_vae_ii_loss, (ERRORS, MEAN, LOG_VARIANCE), 2 + 2.926712 + 2006.944444),
    "info_vae": (
        nv.info_vae_loss,
        (ERRORS, SAMPLES, 0 * SAMPLES, SAMPLES, PRIOR),
        2 + 17 / 6 + 499 * 0.394542,
    ),
    **{
        f"mmd {kernel} {unbiased=}": (
            functools.partial(nv.squared_mmd, kernel=kernel, unbiased=unbiased),
            (SAMPLES, PRIOR),
            values[unbiased],
        )
        for kernel, values in {
            "zhao": (0.394542, 0.115551),
            "rbf": (0.513599, 0.166605),
            "inverse_multiquadric": (2.684807, 0.621492),
        }.items()
        for unbiased in (False, True)
    },
    "product": (nv.gaussian_product, (MEAN[:2], LOG_VARIANCE[:2]), [[-1 / 3, 1.6], np.log([1 / 3, 0.2])]),
    "ml_vae": (nv.ml_vae_loss, (PAIR_ERRORS, *PAIR, STANDARD + 1, STANDARD), 3 + 2 + 1.956247),
    # δ is 4.15 and 2.32, so the second dimension is shared: mean 1, variance 0.625.
    "ada_gvae posteriors": (
        nv.ada_gvae_posteriors,
        PAIR,
        [[[[1, 1]], [[-1, 1]]], np.log([[[1, 0.625]], [[0.5, 0.625]]])],
    ),
    "ada_gvae": (nv.ada_gvae_loss, (PAIR_ERRORS, *PAIR), (3 + 0.5 + 0.596574 + 0.625 - log(0.625)) / 2),
    "hamaguchi": (
        nv.hamaguchi_loss,
        (PAIR_ERRORS, np.array([[[0.5, 0.25]], [[0, -0.25]]]), STANDARD, STANDARD + 1, STANDARD),
        [3 + 2.1875 + 0.25 + HAMAGUCHI_ACTIVATION, 3, 2.1875, 0.25, HAMAGUCHI_ACTIVATION],
    ),
    "mathieu": (
        nv.mathieu_loss,
        (STANDARD, STANDARD + 0.5, STANDARD - 1, np.full((2, 1), log(3)), STANDARD + 1, STANDARD),
        [0.125 + 1 + 0.01 * (log(4) - 0.95 * log(3)) + 0.3, 0.25, 1, log(4) - 0.95 * log(3), 1],
    ),
    "mathieu's discriminator": (
        nv.mathieu_discriminator_loss,
        ([log(3)], [log(3)]),
        2 * log(4) - 0.95 * log(3),
    ),
    # Each input has its partner at cosine 1, and two others at cosine 0.
    "contrastive": (
        functools.partial(nv.contrastive_loss, temperature=0.5),
        (np.array([[[1.0, 0], [0, 2]], [[3, 0], [0, 1]]]),),
        log(1 + 2 * exp(-2)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_hand_computed_values_plain_jitted_and_vmapped(name):
    function, arguments, expected = CASES[name]
    arguments = [jnp.asarray(argument) for argument in arguments]
    close = functools.partial(np.testing.assert_allclose, rtol=2e-5, atol=1e-6)
    close(function(*arguments), expected)
    close(jax.jit(function)(*arguments), expected)
    close(
        jax.vmap(lambda *a: jnp.asarray(function(*a)))(*(jnp.stack([a, a]) for a in arguments)),
        [expected] * 2,
    )


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name, float64):
    function, arguments, _ = CASES[name]
    rng = np.random.default_rng(0)
    moved = [jnp.asarray(a, float) + rng.uniform(0.01, 0.02, np.shape(a)) for a in arguments]
    check_grads(jax.jit(function), moved, order=1, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize("name", [name for name in CASES if name != "contrastive"])
def test_an_extra_axis_on_any_argument_is_refused(name):
    function, arguments, _ = CASES[name]
    for index, argument in enumerate(arguments):
        with pytest.raises(ValueError, match="shape"):
            function(*arguments[:index], np.asarray(argument)[..., None], *arguments[index + 1 :])


def test_the_stopped_target_takes_the_nested_term_off_the_mean():
    def nested(mean, stop):
        return nv.nested_vae_loss(*NESTED[:2], mean, *NESTED[3:], stop_target_gradient=stop).nested

    np.testing.assert_allclose(jax.grad(nested)(PAIR[0], False), [[[0, 6]], [[-2, 0]]])
    assert not jax.grad(nested)(PAIR[0], True).any()


def test_contrastive_negatives_come_from_other_groups_only():
    codes = np.array([[[1.0, 0], [1, 0], [0, 1]]] * 2)
    expected = (2 * log(1 + 2 / exp(1)) + log(1 + 4 / exp(1))) / 3
    assert nv.contrastive_loss(codes, np.array([0, 0, 1]), 1.0) == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(jax.grad(nv.contrastive_loss)(0 * codes, np.zeros(3, int))).all()


def test_the_beta_schedule_peaks_at_30_percent_and_ends_at_a_quarter():
    np.testing.assert_allclose(
        nv.beta_schedule(np.array([0, 15, 30, 65, 100]), 100, 4), [0, 2, 4, 2.5, 1], atol=1e-5
    )


@given(st.floats(-1e4, 1e4), st.floats(0, 1))
def test_bernoulli_agrees_with_optax_at_any_logit(logit, target):
    ours = jax.value_and_grad(lambda o: nv.reconstruction_loss(o[None], jnp.array([target]))[0])
    theirs = jax.value_and_grad(lambda o: optax.sigmoid_binary_cross_entropy(o, target))
    np.testing.assert_allclose(
        ours(jnp.float32(logit)), theirs(jnp.float32(logit)), atol=1e-6 * (1 + abs(logit))
    )


@given(st.floats(-50, 50), st.floats(-30, 30))
def test_kl_is_never_negative(mean, log_variance):
    assert nv.gaussian_kl(np.array([mean]), np.array([log_variance])) >= -1e-7


def test_bernoulli_is_nan_for_an_input_outside_the_unit_range_but_not_for_rounding():
    inputs = np.float32([[0, 1], [-1e-7, 1 + 1e-6], [0.5, 2], [-0.01, 0.5]])
    errors = nv.reconstruction_loss(np.full((4, 2), 100.0), inputs)
    assert np.isnan(errors).tolist() == [False, False, True, True]
    assert np.isfinite(nv.reconstruction_loss(0 * inputs, inputs, "gaussian")).all()
