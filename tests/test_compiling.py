"""How many programs a fit compiles, and the forms of the layers that an accelerator gets."""

import jax
import numpy as np
import optax
import pytest

from fit_jax.nn import kernels
from mrlns_jax import MRLNSClassifier
from nested_vae_jax import NestedVAE
from nested_vae_jax.pairs.sampler import PairSampler
from sweep_jax import Method, Run, Sweep
from sweep_jax.runs import Drawn

X = np.random.default_rng(0).normal(size=(500, 13)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)


def ours(names):
    """JAX compiles a few tiny programs of its own once in a process."""
    return [name for name in names if name in ("jit(mapped)", "jit(_train)", "jit(each)")]


@pytest.mark.parametrize(("method", "programs"), [("mrlns", 3), ("mrlns_plus", 2)])
def test_a_first_fit_compiles_few_programs_and_a_further_one_none(method, programs, compilations):
    sizes = {"hidden": (5,)} if method == "mrlns" else {}
    first = MRLNSClassifier(method, epochs=3, random_state=0, **sizes).fit(X, Y).predict_proba(X)
    assert len(ours(compilations)) == programs >= len(compilations) - 1
    compilations.clear()
    settings = {"constraint_weight": 0.5, "theta": 0.1} if method == "mrlns" else {"weight_decay": 0.2}
    again = MRLNSClassifier(method, epochs=2, learning_rate=0.01, settings=settings, random_state=1, **sizes)
    assert not np.allclose(again.fit(X[:470], Y[:470]).predict_proba(X[:9]), first[:9])
    assert not compilations


def test_nested_vae_shares_its_programs_between_rows_groups_seeds_and_rates(compilations):
    NestedVAE(hidden=(5,), epochs=1, random_state=0).fit(X, np.arange(500) % 5).transform(X)
    assert len(ours(compilations)) <= 4
    compilations.clear()
    model = NestedVAE(hidden=(5,), epochs=3, learning_rate=0.01, settings={"beta": 2.0}, random_state=1)
    model.fit(X[:300], np.arange(300) % 4).transform(X[:7])
    assert not compilations


def test_the_training_program_draws_the_pairs_that_the_host_would_list(monkeypatch):
    def loss(params, state, batch, key, step):
        return params, ({}, state.at[step].set(batch))

    def build():
        return Method(lambda *_: (jax.numpy.zeros(()), jax.numpy.zeros((9, 2, 8), int)), loss, optax.sgd(0))

    batches = PairSampler(np.arange(20) % 3, np.arange(20) % 2).batches(8, seed=5)
    listed = np.concatenate([batches(epoch) for epoch in range(3)])
    monkeypatch.setattr(Drawn, "__call__", lambda *_: pytest.fail("The host asked for the pairs."))
    np.testing.assert_array_equal(
        Sweep(build, np.arange(20), epochs=3).train([Run("a", 0, batches)])[0].state, listed
    )
    with pytest.raises(ValueError, match="from 0 to 9"):
        Sweep(build, np.arange(10), epochs=3).train([Run("a", 0, batches)])


@pytest.mark.parametrize(
    ("function", "primitive"),
    [
        (lambda x: kernels.convolve(x, x[:, :2, :, :3]), "conv_general_dilated"),
        (lambda x: kernels.map_over(lambda one: jax.nn.softmax(one) @ one, x), "dot_general"),
    ],
    ids=["convolution", "transformers"],
)
def test_an_accelerator_gets_its_own_form_of_a_layer_with_the_same_result(function, primitive, monkeypatch):
    x = X.ravel()[:250].reshape(2, 5, 5, 5)

    def traced():
        names = [equation.primitive.name for equation in jax.make_jaxpr(lambda x: function(x))(x).eqns]
        return primitive in names, jax.jit(jax.value_and_grad(lambda x: (function(x) ** 2).sum()))(x)

    before, expected = traced()
    monkeypatch.setattr(kernels, "on_cpu", lambda: False)
    after, found = traced()
    assert (before, after) == (False, True)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)
