"""What an accelerator needs of the engine, shown by counts and by stand-ins on a CPU."""

import functools
import re
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep_jax import Method, Run, Sweep, bar, chunks, devices, load_results, loop, programs, shuffled_batches
from sweep_jax.checkpoints import latest_checkpoints
from sweep_jax.compiler import compiler_options
from sweep_jax.inference import Compiled, side_by_side
from sweep_jax.packing import Packed

X = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
ONE = jax.devices()[:1]


def method(turn):
    """Its state counts the steps, and validation worsens after step `turn`."""

    def loss(params, state, batch, key, step):
        return jnp.mean((batch @ params - batch[:, 0]) ** 2), ({}, state + 1)

    def init(key, batch):
        return jax.random.normal(key, (3,)), jnp.int32(0)

    return Method(init, loss, optax.adam(0.05), lambda _, state, batch: 0 * batch[:, 0] + abs(state - turn))


def runs(*turns):
    batches, valid = shuffled_batches(np.arange(48), 16, 0), np.arange(48, 64)
    return [Run(str(seed), seed, batches, {"turn": turn}, valid) for seed, turn in enumerate(turns)]


def assert_close(first, second, rtol=1e-5):
    for a, b in zip(first, second, strict=True):
        assert (a.best_epoch, a.state) == (b.best_epoch, b.state)
        np.testing.assert_allclose(a.params, b.params, rtol=rtol)
        np.testing.assert_allclose(a.history["loss"], b.history["loss"], rtol=rtol)


@pytest.fixture
def trips(monkeypatch):
    """The state and the bounds of each call of the training program."""
    calls, advance = [], chunks.Chunks._advance

    def noted(self, state, inputs, data, first, last):
        calls.append((state, first, last, self.layout.size))
        return advance(self, state, inputs, data, first, last)

    monkeypatch.setattr(chunks.Chunks, "_advance", noted)
    monkeypatch.setattr(chunks.Chunks, "_affordable", lambda _, *seconds: [10**6] * len(seconds))
    return calls


def test_a_hundred_epochs_take_eight_trips_to_the_host_and_each_overwrites_its_state(trips, monkeypatch):
    fetches, fetch, logged = [], devices.Layout.fetch, []
    monkeypatch.setattr(devices.Layout, "fetch", lambda *arguments: fetches.append(1) or fetch(*arguments))
    Sweep(method, X, epochs=100).train(runs(999, 999), log=lambda _, epoch, __: logged.append(epoch))
    assert [last // 3 for _, _, last, _ in trips] == [1, 2, 4, 8, 16, 32, 64, 100]
    assert len(fetches) == 8 + 1  # The last one brings the weights.
    assert all(state.model[0].vector.is_deleted() for state, *_ in trips[1:])
    assert logged == np.repeat(range(100), 2).tolist()


def test_a_device_whose_runs_have_stopped_computes_no_further(tmp_path, trips):
    Sweep(method, X, epochs=100, patience=2, devices=ONE).train(runs(3, 51), tmp_path)
    assert (trips[-1][2] // 3, latest_checkpoints(tmp_path)[0].step // 3) == (32, 19)


def test_stopped_runs_are_shed_and_a_sweep_that_is_killed_at_any_save_ends_the_same(
    tmp_path, trips, monkeypatch
):
    four, sweep = runs(3, 999, 3, 24), Sweep(method, X, epochs=20, patience=1, devices=ONE)
    together, write = sweep.train(four), loop.Checkpoint.write
    monkeypatch.setattr(loop, "_COMPILATION_BYTES", 0)
    trips.clear()
    shed = sweep.train(four)
    assert {size: last // 3 for *_, last, size in trips} == {4: 2, 2: 9, 1: 20}
    assert_close(together, shed)

    def write_then_stop(checkpoint, tree):
        write(checkpoint, tree)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop.Checkpoint, "write", write_then_stop)
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                sweep.train(four, tmp_path)
    assert [each.runs for each in latest_checkpoints(tmp_path)] == [["0", "1", "2", "3"], ["1", "3"], ["1"]]
    assert_close(shed, sweep.restore(four, tmp_path), rtol=0)
    assert_close(shed, [load_results(tmp_path)[run.name] for run in four], rtol=0)


def test_a_group_resumes_in_parts_when_fewer_runs_may_train_at_once(tmp_path):
    four = runs(*[999] * 4)
    Sweep(method, X, epochs=2, devices=ONE).train(four, tmp_path)
    resumed = Sweep(method, X, epochs=4, devices=ONE, runs_at_once=2).train(four, tmp_path)
    assert [len(each.runs) for each in latest_checkpoints(tmp_path)] == [4, 2, 2]
    assert_close(resumed, Sweep(method, X, epochs=4, devices=ONE).train(four))


def stacking():
    """The gradient of its scan keeps 1,000 states of 1 kB, which tracing does not count."""

    def loss(params, state, batch, key, step):
        last, _ = jax.lax.scan(lambda h, _: (jnp.tanh(h * params), None), params, length=1000)
        return last.sum(), ({}, state)

    return Method(lambda key, _: (1 + jax.random.uniform(key, (256,)), ()), loss, optax.sgd(0.1))


def test_the_size_of_a_group_follows_from_the_memory_of_its_compiled_program(tmp_path, monkeypatch):
    eight = [Run(str(seed), seed, shuffled_batches(np.arange(8), 8, 0)) for seed in range(8)]
    sweep, sizes = Sweep(stacking, X, epochs=1, devices=ONE), []
    for limit in (10**9, 10**7):
        monkeypatch.setattr(devices, "device_bytes", lambda limit=limit: limit)
        sweep.train(eight, tmp_path / str(limit))
        sizes.append([len(each.runs) for each in latest_checkpoints(tmp_path / str(limit))])
    assert sizes[0] == [8]
    assert sum(sizes[1]) == 8
    assert max(sizes[1]) < 8
    monkeypatch.setattr(devices, "device_bytes", lambda: 10**6)
    with pytest.raises(MemoryError, match="On each device"):
        sweep.train(eight[:1])


def refusing(monkeypatch, most, message="RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm."):
    """Makes the compiler refuse a group of more than `most` runs, and returns the sizes that it is given."""
    sizes, plain = [], programs.Programs.compile

    def compile_or_refuse(self, start, train):
        sizes.append(len(train[0].active))
        if sizes[-1] > most:
            raise jax.errors.JaxRuntimeError(message)
        plain(self, start, train)

    programs.programs_for.cache_clear()
    monkeypatch.setattr(programs.Programs, "compile", compile_or_refuse)
    return sizes


def test_a_group_that_the_compiler_refuses_is_halved_until_it_fits(monkeypatch):
    seven, sweep = runs(*[999] * 7), Sweep(method, X, epochs=2, devices=ONE)
    together, sizes = sweep.train(seven), refusing(monkeypatch, 2)
    assert_close(sweep.train(seven), together)
    assert sizes == [7, 4, 2]


def test_a_refusal_of_one_run_is_a_memory_error_and_other_errors_stay(monkeypatch):
    refusing(monkeypatch, 0)
    with pytest.raises(MemoryError, match="smaller model or batch"):
        Sweep(method, X, epochs=2, devices=ONE).train(runs(999, 999))
    sizes = refusing(monkeypatch, 0, "INTERNAL: something else")
    with pytest.raises(jax.errors.JaxRuntimeError, match="something else"):
        Sweep(method, X, epochs=2, devices=ONE).train(runs(999, 999))
    assert sizes == [2]


def test_a_backend_without_a_memory_analysis_trains_the_group_that_it_compiled(monkeypatch):
    sizes = refusing(monkeypatch, 2)
    monkeypatch.setattr(jax.stages.Compiled, "memory_analysis", lambda _: None)
    results = Sweep(method, X, epochs=2, devices=ONE).train(runs(999, 999))
    assert ([result.state for result in results], sizes) == ([6, 6], [2])


def test_a_gpu_is_asked_for_sums_in_a_fixed_order_unless_the_user_has_chosen(monkeypatch):
    options = compiler_options("gpu", "full")
    assert options == {"xla_gpu_deterministic_ops": True}
    assert jax.jit(lambda: 7, compiler_options=options)() == 7  # XLA would refuse a name that it lacks.
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=false")
    assert not compiler_options("gpu", "full")


@pytest.mark.parametrize(
    ("precision", "training", "inference"),
    [("float32", "float32", "float32"), ("tensorfloat32",) * 3, ("bfloat16", None, "float32")],
)
def test_training_and_inference_state_their_precision(precision, training, inference):
    seen = []

    def loss(params, state, *_):
        seen.append(jax.config.jax_default_matmul_precision)
        return params, ({}, state)

    trained = Method(lambda *_: (jnp.zeros(()), ()), loss, optax.sgd(0.1))
    Sweep(lambda: trained, X, epochs=1, precision=precision).check([Run("a", 0, runs(0)[0].batches)])
    Compiled(loss, loss, precision)(0.0, ())
    assert (set(seen[:-1]), seen[-1]) == ({training}, inference)


def test_tasks_side_by_side_make_one_call_for_all_and_each_gets_its_own_result(compilations):
    traced = []
    scaled = Compiled(object(), lambda scale, x: traced.append(1) or scale * x)

    def task(scale):
        first = np.asarray(scaled(np.float32(scale), X))
        return first if scale == 3 else np.asarray(scaled(np.float32(scale), first))

    results = side_by_side([functools.partial(task, scale) for scale in (2, 3, 4)])
    np.testing.assert_array_equal(results, [4 * X, 3 * X, 16 * X])
    assert len(traced) == len(compilations) == 1


def test_an_error_in_one_task_reaches_the_caller():
    double = Compiled(object(), lambda x: 2 * x)
    with pytest.raises(ZeroDivisionError):
        side_by_side([lambda: double(double(X)), lambda: len(double(X)) / 0])
    with pytest.raises(TypeError, match="dot_general"):
        side_by_side([lambda: Compiled("bad", lambda x: x @ x)(X)] * 2)


@given(st.lists(st.tuples(st.lists(st.sampled_from([0, 1, 3, 100]), max_size=3), st.sampled_from("fi"))))
def test_packing_loses_nothing_with_or_without_an_axis_for_runs(leaves):
    tree = [np.arange(np.prod(shape), dtype=kind).reshape(shape) for shape, kind in leaves]
    stacked, packed = [np.stack([leaf, -leaf]) for leaf in tree], Packed.of(tree)
    np.testing.assert_equal(packed.tree(), tree)
    np.testing.assert_equal(packed.holding(stacked).tree(), stacked)


def test_the_time_left_leaves_out_the_time_of_compiling(monkeypatch, capsys):
    clock = iter([60, 70, 80])
    progress = bar.Bar("fitting", runs=10, early=False)
    progress.compiling()
    with monkeypatch.context() as patch:
        patch.setattr(bar, "time", type(time)("clock"))
        bar.time.monotonic = clock.__next__
        for _ in range(3):
            progress.advance(1)
    progress.close()
    assert re.search("preparing.*compiling.*training.*30%.*, 01:10 left", capsys.readouterr().err, re.DOTALL)
