import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mrlns_jax import mrlns_loss
from mrlns_jax.family import FAMILY
from mrlns_jax.methods import network
from mrlns_jax.target import Target
from mrlns_jax.training.model import averaged, exported
from sweep_jax import Clock

CONFIG = {"hidden": (8,), "code_width": 4}
TERMS = ["task", "prediction", "counterfactual", "constraint"]
RNG = np.random.default_rng(0)
INPUTS = tuple(RNG.normal(size=(12, width)).astype(np.float32) for width in (3, 5, 2))
BATCH = {"inputs": INPUTS, "label": RNG.integers(2, size=12)}
KEY = jax.random.key(1)
HEADS = {"invariant_heads", "specific_heads"}


def initial(method, target):
    model = network(method, CONFIG, target)
    return model, jax.jit(model.init)(jax.random.key(0), BATCH)[0]


@pytest.mark.parametrize(
    "target",
    [Target("binary"), Target("multiclass", 3), Target("regression")],
    ids=lambda target: target.task,
)
def test_which_parameters_each_term_reaches(target):
    model, params = initial("mrlns", target)
    gradients = jax.jit(jax.jacrev(lambda p: model.terms((p, {}), INPUTS, BATCH["label"], KEY)))(params)
    reached = {
        term: {part for part, tree in parts.items() if any(leaf.any() for leaf in jax.tree.leaves(tree))}
        for term, parts in gradients.items()
    }
    assert reached == {
        "task": {"extractor", "predictor"},
        "prediction": {"extractor"} | HEADS,
        "counterfactual": {"complement"} | HEADS,
        "constraint": {"extractor", "complement"} | HEADS,
    }


def test_methods_hold_only_what_they_need_and_agree_on_what_they_share():
    full, everything = initial("mrlns", Target("binary"))
    all_terms = jax.jit(full.terms)((everything, {}), INPUTS, BATCH["label"], KEY)
    for method, parts in {"net": 2, "aux": 4, "pns": 5}.items():
        model, params = initial(method, Target("binary"))
        assert len(params) == parts
        jax.tree.map(np.testing.assert_array_equal, params, {part: everything[part] for part in params})
        terms = jax.jit(model.terms)((params, {}), INPUTS, BATCH["label"], KEY)
        assert set(terms) == set(TERMS[: ["net", "aux", "pns"].index(method) + 1])
        np.testing.assert_allclose(list(terms.values()), [all_terms[name] for name in terms], rtol=1e-5)


def test_the_specificity_constraint_gives_each_head_the_other_modalities_complements():
    model, params = initial("mrlns", Target("regression"))
    weights, labels = (params, {}), np.float32(BATCH["label"])
    codes, complements = model.codes(weights, INPUTS), model.codes(weights, INPUTS, "complement")
    crossed = [
        model.head_outputs(weights, complements._replace(specific=[c] * 3))[1] for c in complements.specific
    ]
    own, other = model.head_outputs(weights, codes), model.head_outputs(weights, complements)
    expected = mrlns_loss(labels, *own, other[0], jnp.stack(crossed, axis=1))._asdict()
    terms = jax.jit(model.terms)(weights, INPUTS, labels, KEY)
    np.testing.assert_allclose([terms[name] for name in expected], list(expected.values()), rtol=1e-5)


def test_inference_needs_only_the_extractor_and_predictor_and_each_row_alone():
    model, params = initial("mrlns", Target("binary"))
    kept = exported((params, {}))
    assert set(kept[0]) == {"extractor", "predictor"}
    alone = model.predict(kept, [x[:1] for x in INPUTS])
    np.testing.assert_allclose(alone, model.predict((params, {}), INPUTS)[:1], atol=1e-6)


def test_the_running_average_follows_the_weights_and_is_what_validation_scores():
    method = network("net", CONFIG | {"average": 10}, Target("binary")).method()
    params, state = jax.jit(method.init)(KEY, BATCH)
    moved = jax.tree.map(lambda w: w + 1, params)
    state = method.loss(moved, state, BATCH, KEY, 1000)[1][1]
    expected = jax.tree.map(lambda w: w + 0.1, params)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), averaged(moved, state), (expected, {})
    )
    np.testing.assert_allclose(
        method.validate(moved, state, BATCH), method.validate(expected, {}, BATCH), atol=1e-4
    )


def test_the_loss_weights_its_terms():
    config = CONFIG | {f"{term}_weight": weight for term, weight in zip(TERMS, [2, 3, 5, 7], strict=True)}
    method = network("mrlns", config, Target("binary")).method()
    loss, (terms, _) = method.loss(*method.init(jax.random.key(0), BATCH), BATCH, jax.random.key(1), 0)
    assert loss == pytest.approx(np.dot([2, 3, 5, 7], [terms[name] for name in TERMS]), rel=1e-5)


def another_value(name, setting):
    if name == "corpus":
        return "mosei"
    return (3,) if name == "hidden" else 3 if setting.kind in (int, int | None) else 0.125


@pytest.mark.parametrize(
    ("method", "backbone", "task"),
    [
        ("net", "mlp", "binary"),
        ("aux", "mlp", "binary"),
        ("pns", "mlp", "binary"),
        ("mrlns", "mlp", "regression"),
        ("lmf", "mlp", "regression"),
        pytest.param("mrlns", "dmd", "regression", marks=pytest.mark.slow),
        pytest.param("mrlns", "misa", "regression", marks=pytest.mark.slow),
    ],
)
def test_a_setting_is_in_use_exactly_if_it_changes_the_training_step(method, backbone, task):
    def traced(config):
        built = network(method, {"backbone": backbone} | config, Target(task)).method()

        def step(key, batch):
            params, state = built.init(key, batch)
            update = built.optimizer.update(
                params, built.optimizer.init(params), params, clock=Clock(jax.numpy.int32(1), 9, 1.0)
            )
            return built.loss(params, state, batch, key, 1), update

        return str(jax.make_jaxpr(step)(KEY, BATCH))

    engines = {"epochs", "batch_size", "patience", "precision", "backbone"}
    changed = {
        name: another_value(name, each) for name, each in FAMILY.settings().items() if name not in engines
    }
    in_use, base = (
        network(method, {"backbone": backbone}, Target(task)).settings().keys() - engines,
        traced({}),
    )
    assert traced({name: value for name, value in changed.items() if name not in in_use}) == base
    assert [name for name in in_use if traced({name: changed[name]}) == base] == []
