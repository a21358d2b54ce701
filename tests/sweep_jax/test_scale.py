"""Devices, precision and memory."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep_jax import Method, Run, Sweep, blocks, memory, shuffled_batches
from sweep_jax.devices import Layout

X = np.random.default_rng(0).normal(size=(60, 8)).astype(np.float32)


def across_the_batch():
    """Batch statistics as the state, and a loss over all pairs of rows."""

    def loss(params, state, batch, key, step):
        codes = (batch + 0.1 * jax.random.normal(key, batch.shape)) @ params
        codes, mean = (codes - codes.mean(0)) / codes.std(0), 0.9 * state + 0.1 * codes.mean(0)
        return jax.nn.logsumexp(codes @ codes.T, axis=1).mean(), ({}, mean)

    return Method(
        lambda key, _: (jax.random.normal(key, (8, 4)), jnp.zeros(4)),
        loss,
        optax.sgd(0.1),
        lambda params, state, batch: jnp.sum((batch @ params - state) ** 2, axis=1),
    )


def runs(count, size=16):
    return [
        Run(str(seed), seed, shuffled_batches(np.arange(48), size, seed), valid_rows=np.arange(48, 59))
        for seed in range(count)
    ]


def trained(count, size=16, **options):
    results = Sweep(across_the_batch, X, epochs=2, **options).train(runs(count, size))
    return np.hstack(
        [leaf.ravel() for r in results for leaf in jax.tree.leaves((r.params, r.state, r.history))]
    )


@pytest.mark.parametrize("size", [16, 7])
def test_a_loss_sees_the_whole_batch_when_devices_share_it(size):
    alone = trained(2, size, devices=jax.devices()[:1])
    np.testing.assert_allclose(trained(2, size, shard="batch"), alone, rtol=1e-4, atol=1e-6)


def test_three_devices_train_four_runs_as_one_does():
    program = (
        f"import jax, numpy, runpy; trained = runpy.run_path({__file__!r})['trained']; "
        "assert jax.device_count() == 3; alone = trained(4, devices=jax.devices()[:1])\n"
        "for shard in ('runs', 'batch'):\n"
        "    numpy.testing.assert_allclose(trained(4, shard=shard), alone, 1e-4, 1e-6)"
    )
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@given(st.integers(1, 300), st.integers(1, 2**28))
def test_a_group_fills_its_devices_evenly_and_wastes_fewer_places_than_it_has_devices(count, run_bytes):
    layout = Layout.of(tuple(jax.devices()), "runs", count, run_bytes)
    assert layout.size == layout.runs_per_device * len(layout.devices)
    assert 0 < layout.size < count + len(layout.devices)


PRODUCTS = {
    "plain": lambda x, w: x @ w,
    "in a loop": lambda x, w: jax.lax.map(lambda row: jax.jit(jnp.dot)(row, w), x),
    "in a branch": lambda x, w: jax.lax.cond(x[0, 0] > 0, jnp.dot, lambda x, w: -x @ w, x, w),
    "convolution": lambda x, w: jax.lax.conv(x[..., None], w.T[..., None], (1,), "VALID")[..., 0],
    "of its own precision": lambda x, w: jnp.dot(x, w, precision="highest"),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_bfloat16_rounds_the_operands_of_products_and_keeps_weights_and_sums_in_float32(name):
    """1 + 2⁻¹⁰ rounds to 1 in bfloat16, and 257 ones sum to a number that it cannot hold."""

    def method():
        def loss(params, state, batch, key, step):
            return PRODUCTS[name](batch, params)[0, 0], ({}, state)

        return Method(lambda *_: (jnp.full((257, 2), 1 + 2**-10), ()), loss, optax.sgd(2**-12))

    three = [Run(str(seed), seed, lambda epoch: np.array([[0, 1]])) for seed in range(3)]
    result = Sweep(method, np.ones((2, 257), "f4"), epochs=1, precision="bfloat16").train(three)[0]
    assert result.history["loss"].tolist() == [257 * (1 + 2**-10) if "own" in name else 257]
    assert result.params.dtype == np.float32
    assert result.params[0, 0] == 1 + 2**-10 - 2**-12


def test_each_of_several_devices_trains_several_runs_of_a_convolution():
    def loss(params, state, batch, key, step):
        return PRODUCTS["convolution"](batch, params).sum(), ({}, state)

    method = Method(lambda *_: (jnp.zeros((3, 1)), ()), loss, optax.sgd(1))
    four = [Run(str(seed), seed, lambda epoch: np.array([[0, 1]])) for seed in range(4)]
    assert Sweep(lambda: method, np.ones((2, 3), "f4"), epochs=1).train(four)[3].params.tolist() == [[-2]] * 3


def test_bfloat16_trains_nearly_as_float32_does():
    exact = trained(3)
    for shard in ("runs", "batch"):
        assert 0 < np.abs(trained(3, precision="bfloat16", shard=shard) / exact - 1).mean() < 0.05


def test_a_sweep_that_cannot_fit_is_refused_before_it_allocates(monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 10**9)
    vast = Method(lambda *_: (jnp.zeros(10**9), ()), lambda p, s, *_: (p.sum(), ({}, s)), optax.adam(1))
    with pytest.raises(MemoryError, match=r"run a needs at least 28\.0 GB of memory, and there is 1\.0 GB"):
        Sweep(lambda: vast, X, epochs=1).train([Run("a", 0, shuffled_batches(np.arange(8), 4, 0))])


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/job_7/task", "memory/job_7/memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_of_a_job_is_found_above_the_cgroup_of_its_process(
    line, file, tmp_path, monkeypatch
):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456789\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"2:cpu,cpuacct:/other\n{line}\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.host_bytes() == 123456789


def test_a_lazy_array_gives_the_rows_of_the_whole_one(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 200)
    monkeypatch.setattr(blocks, "_LARGE_BYTES", 0)
    lazy, rows = blocks.mapped(lambda x: np.float64(2) * x[:, :3], X), np.array([[5, 1], [59, 5]]).ravel()
    assert (type(lazy), lazy.shape, lazy.dtype) == (blocks.Lazy, (60, 3), np.float64)
    np.testing.assert_array_equal(lazy, 2 * X[:, :3])
    np.testing.assert_array_equal(np.vstack(list(blocks.blocks(lazy, rows))), 2 * X[rows, :3])
