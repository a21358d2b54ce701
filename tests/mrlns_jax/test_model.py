from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mrlns_jax import mrlns_loss
from mrlns_jax.config import Config
from mrlns_jax.methods import TERMS
from mrlns_jax.model import Model, averaged, exported
from mrlns_jax.target import Target

CONFIG = Config(hidden=(8,), code_width=4)
RNG = np.random.default_rng(0)
INPUTS = tuple(RNG.normal(size=(12, width)).astype(np.float32) for width in (3, 5, 2))
BATCH = {"inputs": INPUTS, "label": RNG.integers(2, size=12)}
KEY = jax.random.key(1)
HEADS = {"invariant_heads", "specific_heads"}


def initial(method, target):
    model = Model(method, CONFIG, target)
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
        assert set(terms) == set(TERMS[method])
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
    method = Model("net", replace(CONFIG, average=10), Target("binary")).method()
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
    config = Config(
        hidden=(8,), task_weight=2, prediction_weight=3, counterfactual_weight=5, constraint_weight=7
    )
    method = Model("mrlns", config, Target("binary")).method()
    loss, (terms, _) = method.loss(*method.init(jax.random.key(0), BATCH), BATCH, jax.random.key(1), 0)
    assert loss == pytest.approx(np.dot([2, 3, 5, 7], [terms[name] for name in TERMS["mrlns"]]), rel=1e-5)
