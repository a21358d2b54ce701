import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx, serialization
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from nested_vae_jax import (
    NestedVAE,
    PairSampler,
    find_pairs,
    gaussian_sample,
    nested_vae_loss,
    nested_vae_objective,
    nested_vae_plus_loss,
    nested_vae_plus_objective,
)
from nested_vae_jax.losses.canonical import PairMoments
from nested_vae_jax.models.read_out import read_out, traced_read_out
from sweep_jax import Run, Sweep

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
GROUP, DOMAIN = RNG.integers(3, size=(2, 600))
X = np.float32(
    scale(RNG.normal(size=(3, 20))[GROUP] + RNG.normal(size=(3, 20))[DOMAIN] + RNG.normal(0, 0.3, (600, 20)))
)
BATCH = {"inputs": X[:16].reshape(2, 8, 20)}
BOTH = pytest.mark.parametrize("make", [nested_vae_objective, nested_vae_plus_objective])


def test_a_draw_has_the_mean_and_the_variance():
    z = gaussian_sample(KEY, np.full(20_000, 3.0), np.full(20_000, np.log(4)))
    assert (z.mean(), z.std()) == pytest.approx((3, 2), abs=0.05)
    with pytest.raises(ValueError, match="shapes must be equal"):
        gaussian_sample(KEY, np.zeros(3), np.zeros(1))


def test_a_weight_counts_as_that_many_copies_of_a_pair():
    counts, codes = np.array([2, 0, 1, 3, 1, 0, 1, 0]), RNG.normal(size=(5, 2, 8, 2))

    @jax.jit
    def terms(codes, weights=None):
        published = nested_vae_loss(*codes[:2], *codes, likelihood="gaussian", weights=weights)
        plus = nested_vae_plus_loss(codes[0, ..., 0] ** 2, *codes, 1.0, weights=weights)
        return jax.flatten_util.ravel_pytree((published, plus, PairMoments.of(codes[0], weights)))[0]

    np.testing.assert_allclose(terms(codes, counts), terms(np.repeat(codes, counts, axis=2)), atol=1e-4)
    with pytest.raises(ValueError, match="weights must have shape"):
        terms(codes, np.ones((2, 8)))


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        return nn.Dropout(0.5)(nn.BatchNorm(not training)(nn.Dense(4)(x)), not training)


def test_linen_and_nnx_modules_train_with_their_statistics_and_encode_each_row_alone():
    rngs = nnx.Rngs(0)
    decoder = nnx.Sequential(
        nnx.BatchNorm(2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs), nnx.Linear(2, 20, rngs=rngs)
    )
    objective = nested_vae_plus_objective(Noisy(), decoder, steps=10, plus_latent=2, nested_hidden=[4])

    @jax.jit
    def step(weights):
        params, state = objective.init(KEY, BATCH)
        grads, (terms, new) = jax.grad(objective.loss, has_aux=True)(
            params, state, BATCH | {"weights": weights}, KEY, 0
        )
        codes = objective.encode(params, new, X[:5]), objective.encode(*objective.export(params, new), X[:1])
        return grads, terms, (state["networks"], new["networks"]), codes

    grads, terms, statistics, (codes, alone) = step(np.ones((2, 8)))
    assert all(any(leaf.any() for leaf in jax.tree.leaves(part)) for part in grads.values())
    assert set(statistics[1]) == {"encoder", "decoder"}
    assert jax.tree.all(jax.tree.map(lambda a, b: (a != b).any(), *statistics))
    assert np.ptp(codes[:, 0]) > 0
    np.testing.assert_allclose(alone, codes[:1], atol=1e-4)
    assert step(np.outer([1, 3], np.ones(8)))[1]["kl"] == pytest.approx(2 * float(terms["kl"]), rel=1e-5)


@BOTH
def test_images_as_bytes_with_traced_settings_under_vmap(make):
    batch = {"inputs": np.zeros((2, 4, 13, 12), np.uint8)}

    def run(key, beta, steps):
        objective = make(nn.Conv(2, (3, 3)), nn.Dense(13 * 12), steps=steps, beta=beta)
        params, state = objective.init(key, batch)
        return objective.loss(params, state, batch, key, 0)[0], objective.encode(
            params, state, batch["inputs"][0]
        )

    loss, codes = jax.eval_shape(jax.vmap(run), jax.random.split(KEY, 3), np.ones(3), np.ones(3))
    assert (loss.shape, codes.shape[:2]) == ((3,), (3, 4))


@BOTH
@pytest.mark.parametrize(
    ("arguments", "batch", "message"),
    [
        ({"steps": 0}, BATCH, "steps must be"),
        ({"likelihood": "poisson"}, BATCH, "likelihood must be"),
        ({"epochs": 3}, BATCH, "epochs is no setting"),
        ({"hidden": (4,)}, BATCH, "hidden is no setting"),
        ({"beta": -1.0}, BATCH, "beta must be"),
        ({}, {"inputs": X[:8]}, "must be pairs"),
        ({}, {"inputs": BATCH["inputs"][..., :5]}, "decoder's outputs have shape"),
        ({}, BATCH | {"weights": np.ones(8)}, "weights must have shape"),
        ({}, X[:8], "A batch must be"),
    ],
)
def test_mistakes_are_named(make, arguments, batch, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(make(nn.Dense(4), nn.Dense(20), **{"steps": 10} | arguments).init, KEY, batch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": 50 * X}, "Standardise"),
        ({"inputs": np.where(X > 2, np.nan, X)}, "finite numbers"),
        ({"groups": GROUP.astype(str)}, "600 integers"),
        ({"groups": None}, "Give `groups`"),
        ({"held_out": np.arange(600) < 60}, "row numbers"),
        ({"held_out": [0, 1]}, "5 pairs or more"),
    ],
)
def test_the_read_out_names_its_mistakes(arguments, message):
    objective = nested_vae_plus_objective(nn.Dense(4), nn.Dense(20), steps=10)
    with pytest.raises(ValueError, match=message):
        objective.fit_read_out(
            {}, {}, **{"inputs": X, "held_out": np.arange(60), "groups": GROUP} | arguments
        )


@pytest.mark.parametrize("with_twin", [False, True])
def test_the_traced_read_out_is_the_estimators(with_twin):
    twin = {"mean": RNG.normal(size=20), "axes": RNG.normal(size=(20, 3)), "offset": RNG.normal(size=3)}
    weights = (
        {"map": RNG.normal(size=(6, 3)), "twin": twin} if with_twin else {"map": RNG.normal(size=(3, 3))}
    )
    x, codes = 4 * X[:9], RNG.normal(size=(9, 3))
    expected = read_out(weights, codes.__getitem__, x, np.arange(9))
    np.testing.assert_allclose(jax.jit(traced_read_out)(weights, codes, x), expected, atol=1e-3)


def test_found_pairs_share_their_hidden_group_and_cross_domains():
    first, second = find_pairs(X, 10 * DOMAIN).T
    assert np.mean(GROUP[first] == GROUP[second]) > 0.99
    assert np.mean(DOMAIN[first] != DOMAIN[second]) > 0.9
    with pytest.raises(ValueError, match="PairSampler"):
        find_pairs(X, DOMAIN, GROUP)


@pytest.mark.slow
def test_on_the_engine_the_objective_learns_the_estimators_weights():
    encoder, decoder = nn.Dense(8), nn.Dense(20)
    estimator = NestedVAE("nested_vae", network=encoder, decoder=decoder, epochs=3, random_state=0)
    seed, objective = estimator._seed(), nested_vae_objective(encoder, decoder, steps=30)
    x, run = (
        estimator.fit(X, GROUP)._fitted.encode({"X": X}).values[0],
        Run("a", seed, PairSampler(GROUP).batches(64, seed)),
    )
    (result,) = Sweep(lambda: objective, {"inputs": np.asarray(x)}, epochs=3).train([run])
    codes = objective.encode(result.params, result.state, np.asarray(x))
    np.testing.assert_allclose(codes, estimator.transform(X), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("known", ["groups", "domains", "pairs"])
def test_the_read_out_keeps_the_groups_forgets_the_domains_and_can_be_saved(known):
    objective = nested_vae_plus_objective(nn.Dense(16), nn.Dense(20), steps=400, plus_latent=4)
    pairs = np.asarray(PairSampler(GROUP, DOMAIN, np.arange(500)).sample(KEY, 2000)).T
    pairs = find_pairs(X[:500], DOMAIN[:500]) if known == "domains" else pairs
    rows = pairs[RNG.integers(len(pairs), size=(400, 64))].swapaxes(1, 2)
    (result,) = Sweep(lambda: objective, {"inputs": X}, epochs=1).train([Run("a", 0, lambda _: rows)])
    domains = 7 * DOMAIN + 5
    given = {
        "groups": {"groups": GROUP, "domains": domains},
        "domains": {"domains": domains},
        "pairs": {"pairs": np.asarray(PairSampler(GROUP, DOMAIN).sample(KEY, 2000)).T},
    }[known]
    state = objective.fit_read_out(result.params, result.state, X, np.arange(500, 600), **given)
    params, state = serialization.msgpack_restore(
        serialization.msgpack_serialize([*objective.export(result.params, state)])
    )
    corrected = objective.correct(state, X, domains)
    np.testing.assert_allclose(objective.correct(state, X), corrected, atol=1e-5)
    assert (corrected is X) == (known == "pairs")
    codes = np.asarray(jax.jit(objective.encode)(params, state, corrected))
    kept, left = (
        KNeighborsClassifier().fit(codes[:400], y[:400]).score(codes[400:], y[400:]) for y in (GROUP, DOMAIN)
    )
    assert kept > 0.97
    assert left < 0.5
