"""Reading saved runs by name, giving them more epochs, and upgrading older checkpoints."""

import dataclasses
import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from sweep_jax import (
    CheckpointError,
    Method,
    Run,
    Sweep,
    chunks,
    hosts,
    load_results,
    loop,
    shuffled_batches,
)

RELEASED = Path(__file__).parents[1] / "released" / "format_1"
X = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
ADAM = optax.flatten(optax.adam(0.05))


def linear(kernel="kernel", optimizer=ADAM, width=3):
    """Least squares. The loss is NaN at step `poison`, and validation worsens after step `turn`."""

    def build(poison=-1.0, turn=99.0):
        def init(key, batch):
            return {"layer": {kernel: jax.random.normal(key, (width,)), "bias": jnp.zeros(3)}}, jnp.int32(0)

        def loss(params, state, batch, key, step):
            x = batch + params["layer"]["bias"] + 0.1 * jax.random.normal(key, batch.shape)
            fit = jnp.mean((x @ params["layer"][kernel][:3] - batch[:, 0]) ** 2)
            return fit + jnp.where(step == poison, jnp.nan, 0), ({"loss/fit": fit}, state + 1)

        return Method(init, loss, optimizer, lambda _, state, batch: 0 * batch[:, 0] + abs(state - turn))

    return build


LINEAR = linear()


def run(name="a", poison=-1, turn=99, size=16):
    batches = shuffled_batches(np.arange(48), size, 0)
    return Run(name, len(name), batches, {"poison": poison, "turn": turn}, np.arange(48, 64))


def assert_same(a, b):
    np.testing.assert_equal(dataclasses.asdict(a), dataclasses.asdict(b))


def mark_as_format(number, folder):
    for meta in folder.rglob("meta/metadata"):
        old = {name: value for name, value in json.loads(meta.read_text()).items() if name != "data"}
        meta.write_text(json.dumps(old | {"format": number}))


def interrupt(folder, step, monkeypatch):
    write = loop.Checkpoint.write

    def write_then_stop(checkpoint, tree):
        write(checkpoint, tree)
        if checkpoint.step == step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(chunks, "_CHUNK_SECONDS", 0)
        patch.setattr(loop.Checkpoint, "write", write_then_stop)
        Sweep(LINEAR, X, epochs=4, checkpoint_seconds=0).train([run()], folder)


@pytest.fixture
def finished(tmp_path):
    """The result of two epochs, which are saved in `tmp_path`."""
    return Sweep(LINEAR, X, epochs=2).train([run()], tmp_path)[0]


def test_a_finished_run_is_read_under_another_optimiser_but_cannot_train_on(finished, tmp_path):
    other = linear(optimizer=optax.adam(0.05))
    assert_same(finished, Sweep(other, X, epochs=2).restore([run()], tmp_path)[0])
    assert_same(finished, Sweep(other, X, epochs=2).train([run()], tmp_path)[0])
    with pytest.raises(CheckpointError, match="another optimiser"):
        Sweep(other, X, epochs=3).train([run()], tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"kernel": "weight"}, "model/0/layer/weight is absent there"),
        ({"width": 4}, r"model/0/layer/kernel is float32\[1, 3\] there and float32\[1, 4\] here"),
    ],
)
def test_weights_of_another_name_or_shape_are_refused(change, words, finished, tmp_path):
    sweep = Sweep(linear(**change), X, epochs=2)
    for read in (sweep.restore, sweep.train):
        with pytest.raises(CheckpointError, match=f"another model: {words}"):
            read([run()], tmp_path)


def test_a_checkpoint_of_other_data_or_rows_is_refused(finished, tmp_path):
    changed = X.copy()
    changed[37, 1] += 1e-6
    other_rows = dataclasses.replace(run(), batches=shuffled_batches(np.arange(1, 49), 16, 0))
    other_validation = dataclasses.replace(run(), valid_rows=np.arange(49, 64))
    for data, each in [(changed, run()), (X[::-1], run()), (X, other_rows), (X, other_validation)]:
        for read in (Sweep(LINEAR, data, epochs=2).restore, Sweep(LINEAR, data, epochs=3).train):
            with pytest.raises(CheckpointError, match="trained on other data"):
                read([each], tmp_path)
    np.save(tmp_path / "x.npy", X)
    for same in (np.load(tmp_path / "x.npy", mmap_mode="r"), np.asfortranarray(X), jnp.asarray(X)):
        assert_same(finished, Sweep(LINEAR, same, epochs=2).train([run()], tmp_path)[0])


def test_a_given_fingerprint_stands_for_the_data(tmp_path):
    (first,) = Sweep(LINEAR, X, epochs=2, fingerprint="a").train([run()], tmp_path)
    assert_same(first, Sweep(LINEAR, X + 1e-6, epochs=2, fingerprint="a").train([run()], tmp_path)[0])
    with pytest.raises(CheckpointError, match="trained on other data"):
        Sweep(LINEAR, X, epochs=2, fingerprint="b").train([run()], tmp_path)


def test_format_2_resumes_without_a_fingerprint_and_then_has_one(finished, tmp_path):
    mark_as_format(2, tmp_path)
    sweep = Sweep(LINEAR, X, epochs=4)
    assert_same(sweep.train([run()])[0], sweep.train([run()], tmp_path)[0])
    with pytest.raises(CheckpointError, match="trained on other data"):
        Sweep(LINEAR, -X, epochs=4).train([run()], tmp_path)


def test_two_weights_whose_paths_read_the_same_stay_apart(tmp_path):
    params = {"a": {"b": jnp.zeros(2)}, "a/b": jnp.ones(2)}
    method = Method(lambda *_: (params, ()), lambda p, s, *_: (p["a/b"].sum(), ({}, s)), optax.sgd(0.1))
    sweep, runs = Sweep(lambda: method, X, epochs=1), [Run("a", 0, run().batches)]
    assert_same(sweep.train(runs, tmp_path)[0], sweep.restore(runs, tmp_path)[0])


def test_more_epochs_equal_an_unbroken_run_and_stopped_runs_stay_stopped(tmp_path):
    runs = [
        run(),
        run("early", turn=3),
        run("at the limit", turn=6),
        run("later", turn=9),
        run("bad", poison=0),
    ]
    unbroken, logged = Sweep(LINEAR, X, epochs=7, patience=2).train(runs), []
    Sweep(LINEAR, X, epochs=4, patience=2).train(runs, tmp_path)
    longer = Sweep(LINEAR, X, epochs=7, patience=2)
    with pytest.raises(CheckpointError, match="no finished run a"):
        longer.restore(runs, tmp_path)
    assert_same(unbroken[1], longer.train(runs[1:2], tmp_path)[0])
    extended = longer.train(runs, tmp_path, log=lambda name, epoch, _: logged.append((name, epoch)))
    assert logged == [("a", 4), ("later", 4), ("a", 5), ("a", 6)]
    assert [len(result.history["loss"]) for result in extended] == [7, 3, 4, 5, 0]
    for a, b in zip(unbroken, extended, strict=True):
        assert_same(a, b)


def test_one_run_of_a_saved_group_can_go_on_alone(tmp_path):
    runs, longer = [run(), run("other")], Sweep(LINEAR, X, epochs=4)
    Sweep(LINEAR, X, epochs=2).train(runs, tmp_path)
    longer.train(runs[:1], tmp_path)
    epochs = {name: len(result.history["loss"]) for name, result in load_results(tmp_path).items()}
    assert epochs == {"a": 4, "other": 2}
    for a, b in zip(longer.train(runs), longer.train(runs, tmp_path), strict=True):
        np.testing.assert_allclose(a.history["loss"], b.history["loss"], rtol=1e-5)


@pytest.mark.parametrize(("step", "epochs"), [(4, 7), (4, 2), (6, 2)])
def test_an_interrupted_run_takes_any_limit_that_it_has_not_passed(step, epochs, tmp_path, monkeypatch):
    interrupt(tmp_path, step, monkeypatch)
    with pytest.raises(CheckpointError, match="trained 2 epochs"):
        Sweep(LINEAR, X, epochs=1).train([run()], tmp_path)
    sweep = Sweep(LINEAR, X, epochs=epochs)
    assert_same(sweep.train([run()])[0], sweep.train([run()], tmp_path)[0])


def test_fewer_epochs_or_epochs_of_another_length_are_refused(finished, tmp_path):
    sweep = Sweep(LINEAR, X, epochs=1)
    for read in (sweep.restore, sweep.train):
        with pytest.raises(CheckpointError, match=r"trained 2 epochs\. Ask for that or more, not 1"):
            read([run()], tmp_path)
    with pytest.raises(CheckpointError, match="another number of batches"):
        Sweep(LINEAR, X, epochs=4).train([run(size=8)], tmp_path)


def test_format_1_alone_is_upgraded_and_takes_more_epochs(finished, tmp_path):
    def upgrade(leaves):
        """The new name sorts before `bias`, so the halves of Adam's flat moments change places."""
        moments = {name: np.roll(leaves[name], 3, axis=1) for name in ("optimizer/0/mu", "optimizer/0/nu")}
        return {name.replace("kernel", "a"): leaf for name, leaf in (leaves | moments).items()}

    mark_as_format(1, tmp_path)
    assert set(load_results(tmp_path, upgrade=upgrade)["a"].params["layer"]) == {"a", "bias"}
    renamed = linear("a")
    with pytest.raises(CheckpointError, match="another model: upgrade gave KeyError"):
        Sweep(renamed, X, epochs=2, upgrade=lambda leaves: leaves["other"]).restore([run()], tmp_path)
    (result,) = Sweep(renamed, X, epochs=4, upgrade=upgrade).train([run()], tmp_path)
    (unbroken,) = Sweep(LINEAR, X, epochs=4).train([run()])
    np.testing.assert_allclose(result.params["layer"]["a"], unbroken.params["layer"]["kernel"], rtol=1e-6)
    assert json.loads((tmp_path / "0/12/meta/metadata").read_text())["format"] == 3
    assert_same(result, Sweep(renamed, X, epochs=4, upgrade=pytest.fail).restore([run()], tmp_path)[0])


def test_results_load_without_a_method_and_leave_out_unfinished_runs(tmp_path, monkeypatch):
    interrupt(tmp_path, 1, monkeypatch)
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(CheckpointError, match="no finished run"):
            load_results(folder)
    runs = [run("early", turn=3), run("bad", poison=4)]
    trained, loaded = Sweep(LINEAR, X, epochs=2).train(runs, tmp_path), load_results(str(tmp_path))
    assert list(loaded) == ["early", "bad"]
    for a, b in zip(trained, loaded.values(), strict=True):
        assert_same(a, b)


def test_another_process_gets_the_leaves_of_the_first_without_knowing_their_shapes(monkeypatch):
    leaves = {"z": np.array([True, False, True]), "a": X[:2].T, "half": np.ones((1, 2), jnp.bfloat16)}
    sent = []
    monkeypatch.setattr(hosts, "broadcast_one_to_all", lambda data: sent.append(data) or data)
    hosts.Hosts(several=True).leaves_of_first(leaves)
    monkeypatch.setattr(hosts, "process_allgather", lambda _: np.array([[len(sent[0])]]))
    monkeypatch.setattr(hosts, "broadcast_one_to_all", lambda data: sent.pop(0).reshape(data.shape))
    monkeypatch.setattr(hosts.Hosts, "first", False)
    np.testing.assert_equal(hosts.Hosts(several=True).leaves_of_first({}), leaves)


def test_a_released_checkpoint_loads_from_a_folder_with_brackets(tmp_path):
    folder = shutil.copytree(RELEASED / "mrlns/checkpoints/mrlns", tmp_path / "study [2]")
    result = load_results(folder)["mrlns/seed=0/all"]
    assert result.params["extractor"]["projection_0"]["kernel"].shape == (3, 4)
    assert (result.state, len(result.history["validation"])) == ({}, 3)


@pytest.mark.parametrize("name", ["study [2]", "a*b? **", "a#b%20c&d=e|{f}:é", "a\\b", "logs:"])
def test_a_folder_may_have_glob_and_url_characters_in_its_name(name, tmp_path):
    Sweep(LINEAR, X, epochs=2).train([run()], folder := tmp_path / name / "run")
    (result,) = Sweep(LINEAR, X, epochs=4).train([run()], folder)
    assert_same(result, load_results(folder)["a"])
    assert [path.name for path in tmp_path.iterdir()] == [name]
