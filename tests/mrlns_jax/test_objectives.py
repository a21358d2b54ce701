import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from mrlns_jax import Backbone, Codes, Frames, mrlns_loss, mrlns_objective, mrlns_plus_objective, pooled
from mrlns_jax.backbones.mlp import Encoded
from mrlns_jax.methods import network
from mrlns_jax.target import Target
from sweep_jax import Run, Sweep, shuffled_batches

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
INPUTS = [RNG.normal(size=(6, width)).astype("f4") for width in (3, 2)]
VALUES = np.float32([0, 1, 2, 3, 5, 9])
PRESENT = np.array([[1, 1], [1, 0], [0, 1], [1, 1], [1, 0], [1, 1]], bool)
BATCH = {"inputs": INPUTS, "labels": VALUES}
SMALL = {"hidden": (4,), "code_width": 2}


def paper(encoders, labels=VALUES, task="regression", **settings):
    return mrlns_objective(encoders, labels, task, **SMALL | settings)


def plus(encoders, labels=VALUES, task="regression", **settings):
    return mrlns_plus_objective(encoders, labels, task, **{"steps": 500, "plus_width": 4} | settings)


BOTH = pytest.mark.parametrize("make", [paper, plus])


def test_the_loss_with_a_missing_modality_by_hand():
    """Row 1 lacks modality 1. Every error is 1, but 3 for the complements and so 2 between the two."""
    present, one = np.array([[1, 1], [1, 0]]), np.array([[1, 1], [1, np.nan]])
    crossed = 3 * one[:, None] * one
    terms = jax.jit(mrlns_loss)(np.zeros(2), one, one, 3 * one, crossed, present=present)
    assert terms == pytest.approx((2 + 1, 2 + 1, (1 + 0.5) + (1 + 1)))
    gradient = jax.jit(jax.grad(lambda x: sum(mrlns_loss(np.zeros(2), x, x, x, crossed, present=present))))(
        one
    )
    assert np.isfinite(gradient).all()
    assert gradient[1, 1] == 0


@given(
    st.lists(st.integers(0, 3), min_size=4, max_size=4).filter(any),
    st.sampled_from(["regression", "multiclass"]),
)
def test_a_weight_counts_as_that_many_copies_of_a_row(counts, task):
    rng, classes = np.random.default_rng(counts), (3,) if task == "multiclass" else ()
    targets, present = rng.integers(3, size=4), rng.random((2, 4)) < 0.7
    own, crossed = rng.normal(size=(3, 2, 4, *classes)), rng.normal(size=(2, 2, 4, *classes))
    weights, rows = np.divide(counts, np.mean(counts)), np.repeat(range(4), counts)
    padded = np.pad(rows, (0, 12 - len(rows)))  # One length, so that all examples share their programs.
    real = (np.arange(12) < len(rows)) * 12 / len(rows)
    loss = jax.jit(mrlns_loss, static_argnums=5)
    copied = loss(
        targets[padded],
        *own[:, :, padded],
        crossed[:, :, padded],
        task,
        present=present[:, padded],
        weights=real,
    )
    np.testing.assert_allclose(
        loss(targets, *own, crossed, task, present=present, weights=weights), copied, rtol=1e-4
    )


def test_weights_of_one_and_a_full_mask_change_nothing():
    arguments = VALUES, *RNG.normal(size=(3, 2, 6)), RNG.normal(size=(2, 2, 6))
    loss = jax.jit(mrlns_loss)
    masked = loss(*arguments, present=np.ones((2, 6)), weights=np.ones(6))
    np.testing.assert_allclose(masked, loss(*arguments), rtol=1e-5)
    with pytest.raises(ValueError, match="present must have shape"):
        mrlns_loss(*arguments, present=np.ones((6, 2)))


def test_the_objective_has_the_estimators_weights_and_loss_whatever_the_unit_of_the_labels():
    encoders, target = [nn.Dense(4), None], Target.of_values(VALUES)
    method = network("mrlns", SMALL, target, Encoded({}, encoders)).method()
    objective, batch = paper(encoders, 500 + 100 * VALUES), BATCH | {"labels": 500 + 100 * VALUES}

    def terms(init, loss, batch):
        return jax.tree.map(float, jax.jit(lambda: loss(*init(KEY, batch), batch, KEY, 0)[1][0])())

    found = terms(objective.init, objective.loss, batch)
    expected = terms(method.init, method.loss, {"inputs": INPUTS, "label": target.encode(VALUES)})
    assert found == pytest.approx(expected, rel=1e-4)
    assert found["counterfactual"] > 1


class Noisy(nn.Module):
    outputs: int = 4

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.outputs)(nn.Dropout(0.5)(nn.BatchNorm(not train)(pooled(x)), not train))


def noisy_nnx(inputs, outputs):
    rngs = nnx.Rngs(0)
    layers = (
        nnx.BatchNorm(inputs, rngs=rngs),
        nnx.Dropout(0.5, rngs=rngs),
        nnx.Linear(inputs, outputs, rngs=rngs),
    )
    return nnx.Sequential(*layers)


@pytest.mark.parametrize(("make", "width"), [(paper, 8), (plus, 4)])
def test_linen_and_nnx_modules_train_with_their_noise_and_ignore_what_is_missing(make, width):
    objective = make([Noisy(), noisy_nnx(2, 4)], head=noisy_nnx(width, 1))
    frames = Frames(np.stack([INPUTS[0]] * 2, axis=1), np.full(6, 2))

    def batch(filler):
        first = frames._replace(values=np.where(PRESENT[:, :1, None], frames.values, filler))
        inputs = [first, np.where(PRESENT[:, 1:], INPUTS[1], filler)]
        return {"inputs": inputs, "labels": VALUES, "present": PRESENT, "weights": np.linspace(0, 2, 6)}

    @jax.jit
    def step(batch, key):
        params, state = objective.init(KEY, batch)
        grads, (_, new) = jax.grad(objective.loss, has_aux=True)(params, state, batch, key, 0)
        alone = jax.tree.map(lambda x: x[1:2], (batch["inputs"], PRESENT))
        outputs = objective.predict(params, new, batch["inputs"], PRESENT)
        return grads, (state, new), outputs, objective.predict(*objective.export(params, new), *alone)

    grads, states, outputs, alone = step(batch(np.nan), KEY)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((grads, outputs)))
    np.testing.assert_equal(*jax.device_get((step(batch(7.0), KEY)[0], grads)))
    np.testing.assert_allclose(alone, outputs[1:2], rtol=1e-4)
    before, after = (jax.tree.leaves({k: v for k, v in each.items() if k != "average"}) for each in states)
    assert len(before) >= 6
    assert all((a != b).any() for a, b in zip(before, after, strict=True))
    assert (step(batch(7.0), jax.random.key(1))[2] != outputs).any()  # The head's statistics saw other noise.


@BOTH
@pytest.mark.parametrize(("task", "classes", "shape"), [("binary", 2, (6,)), ("multiclass", 4, (6, 4))])
def test_shapes_with_a_traced_rate_under_vmap(make, task, classes, shape):
    batch = BATCH | {"labels": np.arange(6) % classes}

    def run(key, rate):
        objective = make([nn.Dense(4), None], batch["labels"], task, learning_rate=rate)
        params, state = objective.init(key, batch)
        objective.optimizer.update(params, objective.optimizer.init(params), params)
        codes = objective.encode(params, state, INPUTS)
        codes = codes.specific if make is paper else codes
        return objective.predict(params, state, INPUTS), objective.validate(params, state, batch), codes

    outputs, errors, codes = jax.eval_shape(jax.vmap(run), jax.random.split(KEY, 3), np.ones(3, "f4"))
    assert (outputs.shape, errors.shape, codes.shape[:3]) == ((3, *shape), (3, 6), (3, 2, 6))


@pytest.mark.parametrize(("method", "count"), [("net", 1), ("aux", 2), ("pns", 3), ("mrlns", 4)])
def test_each_ablation_has_its_terms_and_exports_the_same_parts(method, count):
    objective = paper([None, None], method=method)
    weights = jax.eval_shape(objective.init, KEY, BATCH)
    terms = jax.eval_shape(objective.loss, *weights, BATCH, KEY, 0)[1][0]
    assert set(terms) == set(["task", "prediction", "counterfactual", "constraint"][:count])
    assert set(objective.export(*weights)[0]) == {"extractor", "predictor"}


class OwnLoss(Backbone):
    def extract(self, inputs, training):
        return Codes(*([nn.Dense(2)(x) for x in inputs] for _ in range(2)))

    def predict(self, codes, outputs, training):
        return nn.Dense(outputs)(jnp.hstack(codes.specific))

    def loss(self, forward, labels, task):
        return jnp.mean((forward.prediction.outputs[:, 0] - labels) ** 2)


def test_a_backbone_trains_but_its_own_loss_refuses_weights():
    objective = mrlns_objective(OwnLoss(), VALUES, "regression", hidden=(4,))
    assert "complement" in jax.eval_shape(objective.init, KEY, BATCH)[0]
    with pytest.raises(ValueError, match="takes no weights"):
        jax.eval_shape(objective.init, KEY, BATCH | {"weights": np.ones(6)})


@BOTH
@pytest.mark.parametrize(
    ("arguments", "changes", "message"),
    [
        ({"task": "classes"}, {}, "task must be one of"),
        ({"task": "binary"}, {}, "0 or 1"),
        ({"labels": ["a", "b"]}, {}, "finite numbers"),
        ({"epochs": 3}, {}, "epochs is no setting"),
        ({"learning_rate": -1.0}, {}, "learning_rate must be"),
        ({"head": nn.Dense(3)}, {}, "head must return"),
        ({}, {"inputs": INPUTS[:1]}, "list of 2 modalities"),
        ({}, {"present": PRESENT.T}, "rows by modalities"),
        ({}, {"labels": VALUES[:, None]}, "labels must have shape"),
        ({}, {"weight": np.ones(6)}, "A batch must be"),
    ],
)
def test_mistakes_are_named(make, arguments, changes, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(make([None, None], **arguments).init, KEY, BATCH | changes)


@BOTH
def test_an_encoder_must_be_a_module(make):
    with pytest.raises(TypeError, match="Linen or NNX"):
        make([nn.Dense, None])
    with pytest.raises(TypeError, match="for each modality"):
        make(nn.Dense(4))


@pytest.mark.slow
@BOTH
def test_training_on_the_engine_recovers_values_in_the_hundreds_with_missing_modalities(make):
    rng = np.random.default_rng(0)
    cause, present = rng.normal(size=(1200, 1)), np.arange(1200)[:, None] % 3 != [0, 1]
    inputs = [
        np.float32(np.where(has[:, None], sign * cause, np.nan))
        for sign, has in zip((1, -1), present.T, strict=True)
    ]
    labels, wide = (
        np.float32(500 + 100 * cause[:, 0]),
        {"plus_width": 16} if make is plus else {"hidden": (16,)},
    )
    objective = make([nn.Dense(8), None], labels, learning_rate=0.01, **wide)
    data, run = (
        {"inputs": inputs, "labels": labels, "present": present},
        Run("a", 0, shuffled_batches(np.arange(1000), 50, 0)),
    )
    (result,) = Sweep(lambda: objective, data, epochs=25).train([run])
    found = objective.predict(result.params, result.state, inputs, present)
    assert np.abs(found - labels)[1000:].mean() < 10
