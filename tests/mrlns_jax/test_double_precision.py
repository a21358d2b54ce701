"""A user may turn on `jax_enable_x64`, which changes the type of every array that names none."""

import jax
import numpy as np
import pytest

from mrlns_jax import Frames
from mrlns_jax.methods import BASELINES, network
from mrlns_jax.target import Target

BATCH = {
    "inputs": [Frames(np.ones((4, steps, 3), "f4"), np.full(4, steps, "i4")) for steps in (6, 7, 8)],
    "label": np.ones(4, "f4"),
    "row": np.arange(4, dtype="i4"),
}
QUICK = ("mfn", "self_mm")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow)
        for name in [*BASELINES, "dmd", "misa"]
    ],
)
def test_a_step_of_each_sentiment_model_keeps_the_types_of_its_state(name, float64):
    model = network(name if name in BASELINES else "mrlns", {"backbone": name}, Target("regression"))
    method = model.method(rows=8)

    def step(key):
        params, state = method.init(key, BATCH)
        gradients, (_, new) = jax.grad(method.loss, has_aux=True)(params, state, BATCH, key, 1)
        return (params, state), (gradients, new)

    before, after = jax.tree.map(lambda x: (x.shape, x.dtype), jax.eval_shape(step, jax.random.key(0)))
    assert before == after
