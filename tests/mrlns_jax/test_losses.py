import functools
from math import log

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.test_util import check_grads

import mrlns_jax as mj

TARGETS = np.array([2.0, -1.0])
HEADS = (
    np.array([[1, -1], [2.5, 0]]),
    np.array([[0.0, 0], [2, -3]]),
    np.array([[-3.0, 1], [0, -1]]),
    np.array([[[-1.0, 2], [1, -1]], [[2, 3], [-2, 0]]]),
)
QUARTERS = [[log(2), 0.0, 0.0], [0.0, 0.0, log(2)]]  # (½, ¼, ¼) and (¼, ¼, ½)


def with_task(function, task):
    return functools.partial(function, task=task)


# A function, its arguments and the value worked by hand. No case sits on a kink in its first argument.
CASES = {
    "inverse": (mj.inverse_error_loss, ([0.91, 0.49], [1.0, 0.0]), [10, 2]),
    "margin": (mj.margin_error_loss, ([1.0, -3.0], [2.0, 3.0]), [3, 0]),
    "mae": (mj.prediction_loss, ([1.0, 0.5], [2.0, -1.0]), [1, 1.5]),
    "binary": (with_task(mj.prediction_loss, "binary"), ([log(3), log(3)], [1, 0]), [log(4 / 3), log(4)]),
    "multiclass": (with_task(mj.prediction_loss, "multiclass"), (QUARTERS, [0, 1]), [log(2), log(4)]),
    "cf regression": (mj.counterfactual_loss, ([0.0, 5.0], [1.0, -1.0]), [3, 0]),
    "cf binary": (
        with_task(mj.counterfactual_loss, "binary"),
        ([log(3), log(3)], [1, 0]),
        [1 / 0.26, 1 / 0.76],
    ),
    "cf multiclass": (
        with_task(mj.counterfactual_loss, "multiclass"),
        (QUARTERS, [0, 1]),
        [1 / 0.51, 1 / 0.76],
    ),
    "monotonicity": (mj.monotonicity_constraint, ([1.0, 3.0], [4.0, 0.0]), 4),
    "specificity": (mj.specificity_constraint, (HEADS[1] + 0.5, HEADS[3]), [3, 1.75]),
    "specificity of three": (
        mj.specificity_constraint,
        (np.zeros((3, 1)), np.array([[9, 1, 2], [3, 9, 5], [0.5, 1.5, 9]])[..., None]),
        [2.5, 0.5, 3],
    ),
    "equation 10": (mj.mrlns_loss, (TARGETS, *HEADS), [3.75, 6.5, 7.75]),
}


@pytest.mark.parametrize("name", CASES)
def test_hand_computed_values_plain_jitted_and_vmapped(name):
    function, arguments, expected = CASES[name]
    arguments = [jnp.asarray(argument) for argument in arguments]
    np.testing.assert_allclose(function(*arguments), expected, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(function)(*arguments), expected, rtol=1e-5)
    mapped = jax.vmap(lambda *a: jnp.asarray(function(*a)))(*(jnp.stack([a, a]) for a in arguments))
    np.testing.assert_allclose(mapped, [expected, expected], rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name, float64):
    function, (first, *rest), _ = CASES[name]
    first = jnp.asarray(first, float) + 0.013
    check_grads(lambda a: function(a, *map(jnp.asarray, rest)), (first,), order=1, modes=["rev"], eps=1e-6)


def test_equation_10_for_a_binary_label_by_hand():
    right, unsure = np.full((2, 1), log(3)), np.zeros((2, 1))  # p = ¾ and ½
    terms = mj.mrlns_loss(np.array([1]), right, right, unsure, np.zeros((2, 2, 1)), task="binary")
    np.testing.assert_allclose(
        terms, [4 * log(4 / 3), 4 / 0.51, 2 * (log(4 / 3) / 0.51 + 1 / 0.26)], rtol=1e-5
    )


@given(st.integers(0, 99), st.sampled_from([1, 2, 4]))
@pytest.mark.slow
def test_two_classes_equal_binary_and_the_order_of_modalities_is_immaterial(seed, count):
    rng = np.random.default_rng(seed)
    labels, order = rng.integers(2, size=5), rng.permutation(count)
    heads = [*rng.normal(size=(3, count, 5)), rng.normal(size=(count, count, 5))]
    binary = mj.mrlns_loss(labels, *heads, task="binary")
    as_classes = [np.stack([np.zeros_like(head), head], axis=-1) for head in heads]
    np.testing.assert_allclose(mj.mrlns_loss(labels, *as_classes, task="multiclass"), binary, rtol=1e-4)
    reordered = [head[order] for head in heads[:3]] + [heads[3][order][:, order]]
    np.testing.assert_allclose(mj.mrlns_loss(labels, *reordered, task="binary"), binary, rtol=1e-5)


@given(arrays(np.float32, (5, 2, 3), elements=st.sampled_from([-1e4, -1.0, 0.0, 1.0, 1e4])))
def test_saturated_and_equal_outputs_keep_the_loss_bounded_below_and_its_gradient_finite(values):
    for task in ("binary", "regression"):

        def total(v, task=task):
            return sum(mj.mrlns_loss(jnp.array([0, 1, 1]), v[0], v[1], v[2], v[3:], task))

        value, gradient = jax.value_and_grad(total)(values)
        assert 0 <= value < np.inf
        assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    "function",
    [
        mj.inverse_error_loss,
        mj.margin_error_loss,
        mj.prediction_loss,
        mj.counterfactual_loss,
        mj.monotonicity_constraint,
    ],
)
def test_a_column_against_a_vector_is_refused(function):
    with pytest.raises(ValueError, match="shape"):
        function(np.zeros((3, 1)), np.zeros(3))


@pytest.mark.parametrize("index", range(5))
def test_mrlns_loss_refuses_any_argument_of_another_shape(index):
    arguments = [TARGETS, *HEADS]
    arguments[index] = arguments[index][..., :1]
    with pytest.raises(ValueError, match="shape"):
        mj.mrlns_loss(*arguments)


def test_an_unknown_task_is_refused_and_a_label_that_is_no_class_gives_nan():
    with pytest.raises(ValueError, match="task must be"):
        mj.mrlns_loss(TARGETS, *HEADS, task="classification")
    assert np.isnan(mj.prediction_loss(np.array(QUARTERS), np.array([0, 3]), "multiclass")).tolist() == [
        False,
        True,
    ]
    assert np.isnan(mj.prediction_loss(np.zeros(2), np.array([1, -1]), "binary")).tolist() == [False, True]
