import dataclasses
import gc
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from sweep_jax import Method, Run, Sweep, shuffled_batches
from sweep_jax.inference import compiled


def build():
    def loss(params, state, batch, key, step):
        return jnp.mean((batch - params) ** 2), ({}, state)

    return Method(lambda key, batch: (jnp.zeros(()), {}), loss, optax.sgd(0.1))


def mappings():
    gc.collect()
    return len(Path("/proc/self/maps").read_text().splitlines())


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of memory mappings")
@pytest.mark.slow
def test_the_programs_for_earlier_shapes_of_data_are_freed():
    """Each holds memory mappings, and a process that uses up its 65,530 crashes."""
    counts, runs = [], [Run("run", 0, shuffled_batches(np.arange(20), 4, 0))]
    for width in range(1, 13):
        Sweep(build, np.ones((20, width), "f4"), epochs=1).train(runs)
        counts.append(mappings())
    assert counts[-1] - counts[-4] < 40, counts


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of memory mappings")
def test_the_programs_for_inference_are_freed_too():
    double, counts = compiled(lambda x: 2 * x), []
    for width in range(1, 61):
        assert np.asarray(double(np.ones(width, "f4"))).sum() == 2 * width
        counts += [mappings()] if width in (40, 60) else []
    assert counts[1] - counts[0] < 20, counts


@pytest.mark.parametrize("devices", [1, 2])
def test_other_rows_epochs_seeds_and_settings_compile_nothing(devices, compilations):
    def method(rate):
        def loss(params, state, batch, key, step):
            return jnp.mean((batch - params) ** 2), ({}, state)

        return Method(lambda *_: (jnp.zeros(()), {}), loss, optax.sgd(rate), lambda p, _, x: (x - p) ** 2)

    def means(rows, valid, rate, **limits):
        batches = shuffled_batches(np.arange(rows), 8, 0)
        runs = [Run(str(i), rows + i, batches, {"rate": rate}, rows + np.arange(valid)) for i in range(3)]
        sweep = Sweep(method, np.full(rows + valid, 3, "f4"), devices=jax.devices()[:devices], **limits)
        return [float(result.params) for result in sweep.train(runs)]

    assert means(400, 70, 0.5, epochs=3) == [3] * 3
    assert sorted(name for name in compilations if "lambda" not in name) == ["jit(_train)", "jit(mapped)"]
    compilations.clear()
    assert means(16, 99, 0.25, epochs=1, patience=2) == [3 * 0.75] * 3
    assert not compilations


def test_a_type_error_in_the_loss_is_raised_as_it_is():
    calls = []

    def loss(*_):
        calls.append(1)
        raise TypeError("mine")

    method = dataclasses.replace(build(), loss=loss)
    with pytest.raises(TypeError, match="mine") as caught:
        Sweep(lambda: method, np.ones(8, "f4"), epochs=1).train([Run("a", 0, lambda _: np.arange(8)[None])])
    assert (len(calls), caught.value.__context__) == (1, None)


def test_an_optimiser_may_need_the_steps_of_an_epoch_as_an_integer():
    def update(grads, state, params, *, clock):
        return jnp.ones(clock.steps).sum() - params, state

    optimizer = optax.GradientTransformationExtraArgs(lambda params: (), update)
    method = dataclasses.replace(build(), optimizer=optimizer)
    sweep = Sweep(lambda: method, np.ones(20, "f4"), epochs=1)
    runs = [Run(str(rows), 0, shuffled_batches(np.arange(rows), 4, 0)) for rows in (12, 20)]
    assert [result.params for result in sweep.train(runs)] == [3, 5]


def test_the_batch_may_grow_between_epochs():
    def loss(params, state, batch, key, step):
        return params * 0, ({"size": jnp.float32(len(batch))}, state)

    method, run = (
        dataclasses.replace(build(), loss=loss),
        Run("a", 0, lambda e: np.zeros((2, 1 + e // 3), int)),
    )
    (result,) = Sweep(lambda: method, np.ones(4, "f4"), epochs=6).train([run])
    assert result.history["size"].tolist() == [1, 1, 1, 2, 2, 2]
