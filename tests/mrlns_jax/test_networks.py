"""What must hold of every backbone and baseline."""

import re

import jax
import numpy as np
import optax
import pytest

from mrlns_jax import Frames
from mrlns_jax.methods import BACKBONES, BASELINES, network
from mrlns_jax.target import Target
from mrlns_jax.training.model import exported

NAMES = [*BACKBONES, *BASELINES]
LARGE = {"dmd", "misa", "tfn", "mfm", "graph_mfn", "raven", "mult", "mfn", "mctn", "self_mm"}
KEY = jax.random.key(0)


def quickly_compiled(function):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def model_of(name):
    if name in BACKBONES:
        return network("mrlns", {"backbone": name}, Target("regression"))
    return network(name, {}, Target("regression"))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name in LARGE else name for name in NAMES]
)
def test_every_weight_gets_a_gradient_and_a_small_real_batch_is_over_fitted(name, licensed_data):
    clips, rows = np.load(licensed_data / "mosi" / "mosi_valid_word_aligned.npz"), np.arange(0, 229, 29)
    lengths = np.minimum(clips["lengths"][rows], 7).astype("i4")
    inputs = [Frames(clips[key][rows, :7].astype("f4"), lengths) for key in ("text", "audio", "vision")]
    if name == "raven":  # Its inner LSTMs recur only where a word has several frames.
        inputs[1:] = [Frames(x.values.repeat(2, axis=1), 2 * lengths) for x in inputs[1:]]
    batch, model = {"inputs": inputs, "label": clips["label"][rows]}, model_of(name)
    batch["row"], method = np.arange(len(rows)), model.method(rows=len(rows))
    adam = optax.flatten(optax.adam(optax.cosine_decay_schedule(3e-3, 150)))

    @quickly_compiled if name == "dmd" else jax.jit
    def step(params, state, moments, number):
        key = jax.random.fold_in(KEY, number)
        grads, (_, state) = jax.grad(method.loss, has_aux=True)(params, state, batch, key, number)
        updates, moments = adam.update(grads, moments)
        return optax.apply_updates(params, updates), state, moments, grads

    params, state = quickly_compiled(method.init)(KEY, batch)
    moments = quickly_compiled(adam.init)(params)
    reached = jax.tree.map(lambda weight: np.zeros(weight.shape, bool), params)
    for number in range(150):
        params, state, moments, grads = step(params, state, moments, number)
        if number < 20:  # In any one step, the signs of the absolute errors may cancel.
            reached = jax.tree.map(lambda old, grad: old | (np.asarray(grad) != 0), reached, grads)
    for path, moved in jax.tree.leaves_with_path(reached):
        # DMD and MulT stack their transformers' layers. A bias on all keys cancels in the softmax.
        each, where = (
            moved.any(axis=(2, 3)).all() if moved.ndim == 4 else moved.any(),
            jax.tree_util.keystr(path),
        )
        assert each or "['key']['bias']" in where, where
    error = quickly_compiled(method.validate)(*exported((params, state)), batch).mean()
    assert error < 0.25 * np.abs(batch["label"] - np.median(batch["label"])).mean()


@pytest.mark.parametrize("name", NAMES)
def test_a_prediction_depends_on_its_own_real_frames_alone(name):
    """The modalities are unaligned, and one clip has no vision."""
    rng, model = np.random.default_rng(0), model_of(name)
    shapes = {(8, 6): [5, 8, 3], (20, 4): [13, 20, 2], (11, 3): [7, 11, 0]}
    inputs = [Frames(rng.normal(size=(3, *shape)).astype("f4"), np.int32(n)) for shape, n in shapes.items()]
    weights = exported(quickly_compiled(model.init)(KEY, {"inputs": inputs, "label": np.zeros(3, "f4")}))
    predict = quickly_compiled(model.predict)
    base = predict(weights, inputs)
    assert np.isfinite(base).all()

    def after_changing(modality, *where):
        values = inputs[modality].values.copy()
        values[where] += 30
        return predict(
            weights, [*inputs[:modality], inputs[modality]._replace(values=values), *inputs[modality + 1 :]]
        )

    for m, (_, lengths) in enumerate(inputs):
        assert after_changing(m, slice(1, None))[0] == base[0]
        if name != "dmd":  # It masks no padding.
            assert after_changing(m, 0, slice(lengths[0], None))[0] == base[0]
        reads = name != "mctn" or m == 0
        assert (after_changing(m, 0, lengths[0] - 1)[0] != base[0]) == reads


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("target", [Target("binary"), Target("multiclass", 4)], ids=lambda t: t.task)
def test_backbones_take_classes_and_vectors(backbone, target):
    model = network("mrlns", {"backbone": backbone, "corpus": "mosei"}, target)
    batch = {"inputs": [np.ones((5, width), "f4") for width in (4, 3, 2)], "label": np.zeros(5, "i4")}
    weights = jax.eval_shape(model.init, KEY, batch)
    assert jax.eval_shape(model.predict, weights, batch["inputs"]).shape == (5, *[4] * bool(target.classes))


def vectors(rng):
    inputs = [rng.normal(size=(4, width)).astype("f4") for width in (4, 3, 2)]
    return {"inputs": inputs, "label": np.float32([-1, -1, 2, 2])}


@pytest.mark.parametrize("name", NAMES)
def test_no_layer_is_named_by_the_order_of_its_creation(name):
    weights = jax.eval_shape(model_of(name).init, KEY, vectors(np.random.default_rng(0)))
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(weights)]
    assert [path for path in paths if re.search(r"'_?[A-Z]\w*_\d+'", path)] == []


@pytest.mark.parametrize("backbone", ["dmd", "misa"])
@pytest.mark.slow
def test_the_gradient_of_a_whole_backbone_predicts_the_change_of_its_loss(backbone):
    """DMD's distillation stops gradients on purpose, so only its other terms are compared."""
    batch, model = (
        vectors(np.random.default_rng(0)),
        network("net", {"backbone": backbone}, Target("regression")),
    )
    params, state = quickly_compiled(model.init)(KEY, batch)

    @quickly_compiled
    def loss_and_gradient(params):
        def loss(params):
            terms = model.terms((params, state), batch["inputs"], batch["label"], KEY)
            return terms["task"] - sum(value for name, value in terms.items() if "distil" in name)

        return jax.value_and_grad(loss)(params)

    gradient = jax.device_get(loss_and_gradient(params)[1])
    length = np.sqrt(sum(np.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient)))
    above, below = (
        loss_and_gradient(
            jax.tree.map(lambda w, g, by=by: np.asarray(w) + by * g / length, params, gradient)
        )[0]
        for by in (1e-3, -1e-3)
    )
    assert (above - below) / 2e-3 == pytest.approx(length, rel=0.05)
