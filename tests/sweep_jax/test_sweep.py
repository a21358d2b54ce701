import dataclasses
import json
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep_jax import CheckpointError, Method, Run, Sweep, chunks, devices, feed, loop, shuffled_batches
from sweep_jax.checkpoints import latest_checkpoints

WEIGHTS = np.array([1.0, -2.0, 0.5], np.float32)
X = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
DATA = {"x": X, "y": X @ WEIGHTS}


def regression(rate=0.05, noise=0.1, poison=-1.0):
    """Least squares with noisy inputs, a counter as its state, and a term that is NaN at step `poison`."""

    def init(key, batch):
        return jax.random.normal(key, (3,)), jnp.int32(0)

    def loss(params, state, batch, key, step):
        x = batch["x"] + noise * jax.random.normal(key, batch["x"].shape)
        terms = {
            "fit": jnp.mean((x @ params - batch["y"]) ** 2),
            "trap": jnp.where(step == poison, jnp.nan, 0.0),
        }
        return terms["fit"] + terms["trap"], (terms, state + 1)

    return Method(
        init, loss, optax.adam(rate), lambda params, _, batch: (batch["x"] @ params - batch["y"]) ** 2
    )


def run(name="a", seed=0, rows=range(48), valid_rows=None, **settings):
    return Run(name, seed, shuffled_batches(np.array(rows), 16, seed), settings, valid_rows)


def assert_same(a, b, rtol=0.0):
    assert (a.best_epoch, a.failure, a.state) == (b.best_epoch, b.failure, b.state)
    np.testing.assert_allclose(a.params, b.params, rtol=rtol)
    for term in a.history:
        np.testing.assert_allclose(a.history[term], b.history[term], rtol=rtol)


def test_recovers_planted_weights():
    (result,) = Sweep(regression, DATA, epochs=80).train([run(noise=0.0, rate=0.1)])
    np.testing.assert_allclose(result.params, WEIGHTS, atol=1e-2)
    assert result.state == 240
    assert set(result.history) == {"loss", "fit", "trap"}
    assert len(result.history["loss"]) == 80


def test_equals_a_plain_optax_loop():
    (result,) = Sweep(regression, DATA, epochs=2).train([run(seed=3)])
    method, (init_key, step_key) = regression(), jax.random.split(jax.random.key(3))
    params, state = method.init(init_key, None)
    optimizer, losses = method.optimizer.init(params), []
    for step, rows in enumerate(np.concatenate([run(seed=3).batches(epoch) for epoch in range(2)])):
        batch, key = {name: array[rows] for name, array in DATA.items()}, jax.random.fold_in(step_key, step)
        (loss, _), grads = jax.value_and_grad(method.loss, has_aux=True)(params, state, batch, key, step)
        updates, optimizer = method.optimizer.update(grads, optimizer)
        params, losses = params + updates, [*losses, loss]
    np.testing.assert_allclose(result.params, params, rtol=1e-5)
    np.testing.assert_allclose(result.history["loss"], np.reshape(losses, (2, 3)).mean(axis=1), rtol=1e-5)


def test_a_run_among_other_seeds_folds_and_settings_equals_the_run_alone():
    runs = [
        run("a", 0, rate=0.05),
        run("b", 1, rate=0.05),
        run("c", 0, range(16, 64), rate=0.05),
        run("d", 0, rate=0.2),
        run("e", 2, rate=0.01),
        run("shorter fold", 0, range(20), rate=0.05),
    ]
    sweep = Sweep(regression, DATA, epochs=3)
    together = sweep.train(runs)
    for member, result in zip(runs, together, strict=True):
        assert_same(result, sweep.train([member])[0], rtol=1e-5)
    assert len({result.params.tobytes() for result in together}) == len(runs)


def test_groups_that_do_not_fit_at_once_give_the_same_results(monkeypatch, tmp_path):
    runs = [run(str(seed), seed) for seed in range(5)]
    whole = Sweep(regression, DATA, epochs=2).train(runs)
    monkeypatch.setattr("sweep_jax.devices._CPU_BYTES", 1)
    for a, b in zip(whole, Sweep(regression, DATA, epochs=2).train(runs, tmp_path), strict=True):
        assert_same(a, b, rtol=1e-5)
    assert [checkpoint.runs for checkpoint in latest_checkpoints(tmp_path)] == [["0", "1"], ["2", "3"], ["4"]]


@pytest.mark.parametrize("stop_after", [1, 3, 7], ids=["in the first epoch", "between epochs", "later"])
def test_a_resumed_run_equals_an_unbroken_one(stop_after, monkeypatch, tmp_path):
    runs = [run(str(seed), seed, valid_rows=np.arange(48, 64)) for seed in range(3)]
    unbroken = Sweep(regression, DATA, epochs=4).train(runs)
    write = loop.Checkpoint.write

    def write_then_stop(checkpoint, tree):
        write(checkpoint, tree)
        if checkpoint.step == stop_after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(chunks, "_CHUNK_SECONDS", 0)
        patch.setattr(loop.Checkpoint, "write", write_then_stop)
        Sweep(regression, DATA, epochs=4, checkpoint_seconds=0).train(runs, tmp_path)
    assert latest_checkpoints(tmp_path)[0].step == stop_after
    with pytest.raises(CheckpointError, match="no finished run"):
        Sweep(regression, DATA, epochs=4).restore(runs, tmp_path)
    for a, b in zip(unbroken, Sweep(regression, DATA, epochs=4).train(runs, tmp_path), strict=True):
        assert_same(a, b)


def test_finished_runs_are_loaded_and_new_ones_added(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (first,) = Sweep(regression, DATA, epochs=2).train([run("a")], "relative")
    other, trained = Sweep(regression, DATA, epochs=2), set()
    again, added = other.train(
        [run("a"), run("b", seed=1)], "relative", log=lambda name, *_: trained.add(name)
    )
    assert trained == {"b"}
    assert_same(first, again)
    assert not np.allclose(added.params, first.params)
    assert_same(added, other.restore([run("b", seed=1)], "relative")[0])


def test_each_run_stops_early_on_its_own_and_keeps_its_best_weights():
    # The validation rows follow half the weights, so a fast run passes their optimum and gets worse.
    data = {"x": X, "y": np.concatenate([DATA["y"][:48], 0.5 * DATA["y"][48:]])}
    valid = np.arange(48, 64)

    def from_zero(rate):
        return dataclasses.replace(regression(rate, 0.0), init=lambda *_: (jnp.zeros(3), jnp.int32(0)))

    runs = [run("fast", valid_rows=valid, rate=0.1), run("slow", valid_rows=valid, rate=0.001)]
    fast, slow = Sweep(from_zero, data, epochs=20, patience=3).train(runs)
    assert len(fast.history["loss"]) == fast.best_epoch + 1 + 3 < 20
    assert fast.best_epoch == fast.history["validation"].argmin()
    assert fast.state == 3 * (fast.best_epoch + 1)
    error = np.mean((X[valid] @ fast.params - data["y"][valid]) ** 2)
    assert error == pytest.approx(fast.history["validation"].min(), rel=1e-4)
    assert (slow.best_epoch, len(slow.history["loss"])) == (19, 20)


def test_a_diverged_run_is_named_and_keeps_finite_weights_while_the_others_finish(tmp_path):
    runs, sweep = [run("bad", poison=7), run("good", poison=-1)], Sweep(regression, DATA, epochs=5)
    bad, good = sweep.train(runs, tmp_path)
    assert str(bad.failure) == "run bad diverged at step 7: 'trap' is not finite"
    assert np.isfinite(bad.params).all()
    assert 6 <= bad.state <= 7
    assert_same(good, sweep.train(runs[1:])[0], rtol=1e-5)
    assert_same(bad, sweep.restore(runs, tmp_path)[0])


def test_weights_that_overflow_under_a_finite_loss_count_as_divergence():
    (result,) = Sweep(regression, DATA, epochs=1).train([run(rows=range(16), rate=np.inf)])
    assert (result.failure.step, result.failure.term) == (0, "update")
    assert np.isfinite(result.params).all()


def test_a_damaged_checkpoint_is_refused(tmp_path):
    Sweep(regression, DATA, epochs=2).train([run()], tmp_path)
    for file in (tmp_path / "0" / "6" / "arrays").rglob("*"):
        if file.is_file():
            file.write_bytes(b"?")
    with pytest.raises(CheckpointError, match="cannot be read"):
        Sweep(regression, DATA, epochs=2).restore([run()], tmp_path)


def test_the_progress_bar_shows_the_time_left(capsys):
    Sweep(regression, DATA, epochs=1).train([run()], progress="fitting")
    assert "fitting 100%" in (text := capsys.readouterr().err)
    assert "left" in text


def test_mistakes_are_refused():
    with pytest.raises(ValueError, match="one length"):
        Sweep(regression, {"x": X, "y": X[:5]}, epochs=1)
    with pytest.raises(ValueError, match="name of its own"):
        Sweep(regression, DATA, epochs=1).train([run(), run()])
    with pytest.raises(ValueError, match="from 0 to 63"):
        Sweep(regression, DATA, epochs=1).train([run(rows=range(65))])


@given(st.integers(1, 50), st.integers(1, 60), st.integers(0, 5))
def test_shuffled_batches_visit_every_row_and_repeat_exactly(count, size, seed):
    rows = 3 * np.arange(count)
    batches = shuffled_batches(rows, size, seed)
    assert sorted(batches(2).ravel()[:count]) == list(rows)
    assert batches(2).size < count + size
    np.testing.assert_array_equal(batches(2), shuffled_batches(rows, size, seed)(2))


@pytest.mark.parametrize("budget", [1, 1000])
def test_data_too_large_for_the_devices_streams_from_a_memory_map_to_the_same_result(
    budget, tmp_path, monkeypatch
):
    data = {name: np.tile(array.T, 8).T for name, array in DATA.items()}
    runs = [run(str(seed), seed, range(400), np.arange(400, 501)) for seed in range(3)]
    resident = Sweep(regression, data, epochs=3).train(runs)
    np.save(tmp_path / "x.npy", data["x"])
    monkeypatch.setattr(devices, "data_budget", lambda: budget * 8)
    monkeypatch.setattr(feed, "_WINDOWS", 2)
    streamed = Sweep(regression, data | {"x": np.load(tmp_path / "x.npy", mmap_mode="r")}, epochs=3).train(
        runs
    )
    for a, b in zip(resident, streamed, strict=True):
        assert_same(a, b, rtol=1e-6)


def test_an_optimiser_is_told_its_place_in_the_epoch_and_the_last_validation_error():
    def update(grads, state, params, *, clock):
        return jnp.stack(
            [clock.step, clock.steps, jnp.nan_to_num(clock.validation, posinf=-1)]
        ) - params, state

    optimizer = optax.GradientTransformationExtraArgs(lambda params: (), update)
    method = dataclasses.replace(
        regression(), optimizer=optimizer, validate=lambda p, s, batch: 0 * batch["y"] + 9 - s
    )
    (result,) = Sweep(lambda: method, DATA, epochs=2).train([run(valid_rows=np.arange(48, 64))])
    assert result.params.tolist() == [2, 3, 9 - 3]


def test_a_signal_takes_effect_after_a_checkpoint(tmp_path):
    sweep, heard = Sweep(regression, DATA, epochs=3), []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(latest_checkpoints(tmp_path)[0].step))
    try:
        sweep.train(
            [run()], tmp_path, log=lambda _, epoch, __: epoch == 1 and signal.raise_signal(signal.SIGTERM)
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [6]


@pytest.mark.parametrize(
    ("change", "words"),
    [({"format": 4}, "has format 4. Upgrade"), ({"crc32": {"float32": 0}}, "cannot be read")],
    ids=["newer format", "other bytes"],
)
def test_a_checkpoint_that_is_not_as_we_write_it_is_refused(change, words, tmp_path):
    Sweep(regression, DATA, epochs=2).train([run()], tmp_path)
    meta = tmp_path / "0" / "6" / "meta" / "metadata"
    meta.write_text(json.dumps(json.loads(meta.read_text()) | change))
    with pytest.raises(CheckpointError, match=words):
        Sweep(regression, DATA, epochs=2).train([run()], tmp_path)
