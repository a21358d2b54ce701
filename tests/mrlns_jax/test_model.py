import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mrlns_jax.config import Config
from mrlns_jax.model import METHODS, Model, Target

CONFIG = Config(hidden=(8,), code_width=4)
RNG = np.random.default_rng(0)
INPUTS = tuple(RNG.normal(size=(12, width)).astype(np.float32) for width in (3, 5, 2))
BATCH = {"inputs": INPUTS, "label": RNG.integers(2, size=12)}
HEADS = {"invariant_heads", "specific_heads"}


def initial(method, target):
    model = Model(method, CONFIG, target)
    return model, jax.jit(model.init)(jax.random.key(0), BATCH)[0]


@pytest.mark.parametrize("target", [Target("binary"), Target("multiclass", 3), Target("regression")], ids=str)
def test_which_parameters_each_term_reaches(target):
    model, params = initial("mrlns", target)
    gradients = jax.jit(jax.jacrev(model.terms))(params, INPUTS, BATCH["label"])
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
    all_terms = full.terms(everything, INPUTS, BATCH["label"])
    for method, parts in {"net": 2, "aux": 4, "pns": 5}.items():
        model, params = initial(method, Target("binary"))
        assert len(params) == parts
        jax.tree.map(np.testing.assert_array_equal, params, {part: everything[part] for part in params})
        terms = model.terms(params, INPUTS, BATCH["label"])
        assert tuple(terms) == METHODS[method]
        np.testing.assert_allclose(list(terms.values()), [all_terms[name] for name in terms], rtol=1e-5)


def test_the_specificity_constraint_gives_each_head_the_other_modalities_complements():
    model, params = initial("mrlns", Target("regression"))
    codes, complements = model.codes(params, INPUTS), model.codes(params, INPUTS, "complement")
    crossed = model._head_outputs(params, codes, complements)[3]
    for n in range(3):
        expected = model._head(params, "specific_heads", jnp.stack([complements[1][n]] * 3))
        np.testing.assert_allclose(crossed[:, n], expected, atol=1e-6)


def test_inference_needs_only_the_extractor_and_predictor_and_each_row_alone():
    model, params = initial("mrlns", Target("binary"))
    kept = {part: params[part] for part in ("extractor", "predictor")}
    alone = model.predict(kept, [x[:1] for x in INPUTS])
    np.testing.assert_allclose(alone, model.predict(params, INPUTS)[:1], atol=1e-6)


def test_the_loss_weights_its_terms():
    config = Config(
        hidden=(8,), task_weight=2, prediction_weight=3, counterfactual_weight=5, constraint_weight=7
    )
    method = Model("mrlns", config, Target("binary")).method()
    loss, (terms, _) = method.loss(*method.init(jax.random.key(0), BATCH), BATCH, jax.random.key(1), 0)
    assert loss == pytest.approx(np.dot([2, 3, 5, 7], [terms[name] for name in METHODS["mrlns"]]), rel=1e-5)
