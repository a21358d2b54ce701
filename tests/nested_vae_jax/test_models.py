import jax
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from nested_vae_jax import PairSampler
from nested_vae_jax.methods import FAMILY, MODELS
from nested_vae_jax.models.coder import PairProblem
from sweep_jax import Run, Sweep

CONFIG = {"hidden": (32,), "nested_hidden": (32,), "learning_rate": 3e-3, "epochs": 60, "shared_latent": 3}
CONFIG |= dict.fromkeys(["latent", "outer_latent", "plus_latent"], 6)
NETWORKS = [name for name in MODELS if name not in ("linear", "pca")]
# A row is its group's pattern, plus its domain's, plus noise.
RNG = np.random.default_rng(0)
GROUP, DOMAIN = RNG.integers(3, size=(2, 900))
X = (
    RNG.normal(size=(3, 40))[GROUP] + RNG.normal(size=(3, 40))[DOMAIN] + RNG.normal(0, 0.5, (900, 40))
).astype("f4")
PAIRS = np.asarray(PairSampler(GROUP).sample(jax.random.key(0), 16))
BATCH = {"x": X[PAIRS], "group": GROUP[PAIRS]}
EPOCHS = 60


def build(name, **settings):
    return FAMILY.create(name, CONFIG | settings, PairProblem((40,), "gaussian", 3, 600))


def trained_codes(name, x=X):
    model, run = build(name), Run(name, 0, PairSampler(GROUP, DOMAIN, np.arange(600)).batches(64, 0))
    (result,) = Sweep(model.method, {"x": x, "group": GROUP}, epochs=EPOCHS).train([run])
    assert result.failure is None
    transform = jax.jit(model.transform)
    codes = np.asarray(transform(result.params, result.state, x))
    np.testing.assert_allclose(transform(result.params, result.state, x[:1]), codes[:1], atol=1e-4)
    return codes


def explained_by(labels, codes):
    """The share of the variance of unseen rows' codes that lies between the labels' means."""
    labels, codes = labels[600:], codes[600:]
    means = np.stack([codes[labels == label].mean(axis=0) for label in range(3)])
    return means[labels].var(axis=0).sum() / codes.var(axis=0).sum()


@pytest.mark.parametrize("name", NETWORKS)
def test_every_method_finds_the_planted_groups_and_those_that_should_forget_the_domain(name):
    codes = trained_codes(name)
    assert KNeighborsClassifier().fit(codes[:600], GROUP[:600]).score(codes[600:], GROUP[600:]) > 0.95
    if name in ("nested_vae_plus", "contrastive", "ml_vae", "hamaguchi"):
        assert explained_by(DOMAIN, codes) < 0.05
    elif name in ("beta_vae", "dip_vae_i", "dip_vae_ii", "info_vae"):
        assert explained_by(DOMAIN, codes) > 0.15


@pytest.mark.parametrize("scale", [0.1, 30])
def test_nested_vae_plus_needs_no_tuning_for_the_scale_of_the_data(scale):
    assert explained_by(GROUP, trained_codes("nested_vae_plus", scale * (X + 3))) > 0.9


def reach(model):
    """The networks that each term's gradient reaches, and each network's gradient of the total."""
    method, key = model.method(), jax.random.key(0)
    params, state = jax.jit(method.init)(key, BATCH)

    def terms(params):
        total, (named, _) = method.loss(params, state, BATCH, key, 100)
        return named | {"total": total}

    gradients = jax.jit(jax.jacrev(terms))(params)
    reached = {
        term: {part for part, tree in parts.items() if any(leaf.any() for leaf in jax.tree.leaves(tree))}
        for term, parts in gradients.items()
    }
    assert reached.pop("total") == set(params)
    return reached


def test_which_parameters_each_term_of_nested_vae_reaches():
    assert reach(build("nested_vae")) == {
        "reconstruction": {"encoder", "decoder"},
        "kl": {"encoder"},
        "nested": {"encoder", "nested_encoder", "nested_decoder"},
        "nested_kl": {"encoder", "nested_encoder"},
    }


def test_which_parameters_each_term_of_nested_vae_plus_reaches():
    assert reach(build("nested_vae_plus")) == {
        "reconstruction": {"encoder", "decoder"},
        "kl": {"encoder"},
        "explained": {"encoder", "nested_encoder", "nested_decoder"},
        "agreement": {"encoder"},
        "nested_kl": {"encoder", "nested_encoder"},
    }


def test_each_of_mathieus_players_moves_on_its_own_loss_alone():
    reached = reach(build("mathieu"))
    assert reached["adversarial"] == reached["swap"] == {"encoder", "decoder"}
    assert reached["discriminator"] == {"discriminator"}


@pytest.mark.parametrize("outer", ["dip_vae_i", "dip_vae_ii", "info_vae"])
def test_a_baselines_regulariser_takes_the_place_of_the_outer_kl(outer):
    nested, baseline, key = (
        build("nested_vae", outer=outer, nested_weight=0.0).method(),
        build(outer).method(),
        jax.random.key(0),
    )
    params, state = nested.init(key, BATCH)
    assert nested.loss(params, state, BATCH, key, 9)[0] == pytest.approx(
        float(baseline.loss(params, state, BATCH, key, 9)[0]), rel=1e-5
    )


def test_methods_start_from_equal_weights_in_the_parts_they_share():
    weights = {
        name: build(name).method().init(jax.random.key(0), BATCH)[0]
        for name in ("nested_vae", "beta_vae", "contrastive")
    }
    jax.tree.map(
        np.testing.assert_array_equal,
        weights["beta_vae"],
        {k: weights["nested_vae"][k] for k in weights["beta_vae"]},
    )
    first_layers = (weights[name]["encoder"]["hidden_0"]["kernel"] for name in ("nested_vae", "contrastive"))
    np.testing.assert_array_equal(*first_layers)
