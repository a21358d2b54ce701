"""Records a format-1 file of every model, and two half-trained run folders, with what they give.

Usage: PYTHONPATH=CHECKOUT python record_models.py FOLDER, where CHECKOUT holds commit d010400. Recording
calls that commit's internals, so it works with no other. Tests use only what stands above `patterned`.

The models are not trained, because TFN's nine million weights would not compress. Each weight holds a short
pattern of its own, so a file that is read into the wrong layers gives other outputs.
"""

import os
import runpy
import shutil
import sys
import zlib
from pathlib import Path
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mrlns_jax import Backbone, Codes, Frames, MRLNSClassifier, MRLNSRegressor
from nested_vae_jax import NestedVAE

ROWS = 6
NAMES = "text", "audio", "vision"
BASELINES = "tfn", "lmf", "mfn", "graph_mfn", "mfm", "mctn", "raven"
VAES = (
    *("nested_vae", "nested_vae_plus", "beta_vae", "dip_vae_i", "dip_vae_ii", "info_vae"),
    *("ml_vae", "ada_gvae", "mathieu", "hamaguchi", "contrastive"),
)
# Each model's method, inputs, number of classes (0 for values) and settings.
MRLNS_MODELS = {
    "mlp_equal": ("mrlns", "equal", 3, {}),
    "mlp_unequal": ("mrlns", "unequal", 0, {}),
    "dmd_aligned": ("mrlns", "aligned", 0, {"backbone": "dmd"}),
    "dmd_unaligned": ("mrlns", "unaligned", 0, {"backbone": "dmd"}),
    "dmd_mosei": ("mrlns", "aligned", 3, {"backbone": "dmd", "corpus": "mosei"}),
    "misa": ("mrlns", "unaligned", 0, {"backbone": "misa"}),
    **{name: (name, "aligned", 0, {}) for name in BASELINES},
    "linear": ("linear", "unequal", 2, {}),
    "own_backbone": ("mrlns", "unequal", 2, {}),
    "own_network": ("mrlns", "unequal", 0, {}),
}
# Each model's method and inputs.
VAE_MODELS = {
    **{name: (name, "vectors") for name in VAES},
    "conv": ("nested_vae", "images"),
    "own_networks": ("nested_vae_plus", "vectors"),
}
CUSTOM = "--experiment=custom --data=rows.npz --seeds=1 --epochs=4 --hidden=4 --batch_size=16"
HALF_TRAINED = {
    "mrlns": f"{CUSTOM} --modalities=a,b --methods=mrlns --code_width=2 --average=5 --accumulate=2 "
    "--input_dropout=0 --learning_rate=0.02",
    "nested-vae": f"{CUSTOM} --inputs=a --group=label --methods=nested_vae_plus --nested_hidden=4 "
    "--plus_latent=2 --plus_dropout=0 --learning_rate=0.02",
}


class OwnBackbone(Backbone):
    """Its layers have no names, so Flax numbers them, as it does in a user's files."""

    def extract(self, inputs, training):
        features = [nn.tanh(nn.Dense(4)(x)) for x in inputs]
        shared = nn.Dense(4)
        return Codes([shared(x) for x in features], [nn.Dense(4)(x) for x in features])

    def predict(self, codes, outputs, training):
        joined = jnp.concatenate([*codes.invariant, *codes.specific], axis=-1)
        return nn.Dense(outputs)(nn.tanh(nn.Dense(4)(joined)))


class OwnNetwork(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        x = nn.tanh(nn.Dense(5)(x))
        return nn.Dense(self.outputs)(x)


OWN_CODE = {
    "own_backbone": {"backbone": OwnBackbone()},
    "own_network": {"network": OwnNetwork(5)},
    "own_networks": {"network": OwnNetwork(5), "decoder": OwnNetwork(6)},
}


def modalities(arrays, kind):
    found = {name: arrays[f"{kind}/{name}"] for name in NAMES}
    return {name: Frames(x, x.any(axis=2).sum(axis=1)) if x.ndim == 3 else x for name, x in found.items()}


def outputs(folder, name):
    """What the public calls give for one of the models in `folder`."""
    path, arrays, code = (
        Path(folder, f"{name}.npz"),
        np.load(Path(folder, "inputs.npz")),
        OWN_CODE.get(name, {}),
    )
    if name in VAE_MODELS:
        (method, kind), model = VAE_MODELS[name], NestedVAE.load(path, **code)
        found = {"transform": model.transform(arrays[kind])}
        if method != "contrastive":
            found["reconstruct"] = model.reconstruct(arrays[kind][:2])
        if method in ("nested_vae", "nested_vae_plus"):
            found["shared"] = model.reconstruct(arrays[kind][:2], shared=True)
        return found
    method, kind, classes, _ = MRLNS_MODELS[name]
    model, x = (MRLNSClassifier if classes else MRLNSRegressor).load(path, **code), modalities(arrays, kind)
    found = {"predict": model.predict(x)}
    if classes:
        found["predict_proba"] = model.predict_proba(x)
    if method == "mrlns":
        found["transform"] = model.transform(x)
    return found


def patterned(shapes, gain=1.0):
    """Weights of these shapes. Each repeats a few numbers, which its path decides."""

    def weight(path, leaf):
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        pattern = rng.normal(size=rng.choice([17, 19, 23, 29, 31, 37, 41, 43, 47]))
        values = np.resize(np.round(64 * (pattern - pattern.mean())) / 64, leaf.shape)
        if name.endswith(("scale", "var")):
            values = np.exp(values / 4)
        elif name.endswith("bias") or leaf.ndim < 2 or leaf.shape[-2] == 1:
            values = values / 8
        else:
            values = gain * values / np.sqrt(leaf.shape[-2])
        return values.astype(leaf.dtype)

    return jax.tree.map_with_path(weight, shapes)


def generated_inputs():
    rng, arrays = np.random.default_rng(0), {}
    for kind, widths in {"equal": (4, 4, 4), "unequal": (5, 4, 3)}.items():
        arrays |= {f"{kind}/{n}": rng.normal(1, 2, (ROWS, w)) for n, w in zip(NAMES, widths, strict=True)}
    for kind, steps in {"aligned": (7, 7, 7), "unaligned": (7, 10, 8)}.items():
        for name, count, width in zip(NAMES, steps, (5, 4, 3), strict=True):
            real = np.arange(count) < count - np.arange(ROWS)[:, None] % 3
            arrays[f"{kind}/{name}"] = rng.normal(1, 2, (ROWS, count, width)) * real[..., None]
    arrays["vectors"] = rng.normal(1, 2, (24, 6))
    patches = rng.integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    return {n: x.astype("f4") for n, x in arrays.items()} | {"images": patches.repeat(5, 1).repeat(5, 2)}


def write_mrlns_model(name, arrays):
    from mrlns_jax.backbones.encoded import Encoded
    from mrlns_jax.config import Config
    from mrlns_jax.fitted import Fitted
    from mrlns_jax.model import Model, exported
    from mrlns_jax.scaling import Scaling

    from mrlns_jax.target import Target

    method, kind, classes, settings = MRLNS_MODELS[name]
    config, rows, x = (
        Config(hidden=(4, 4), code_width=4, **settings),
        np.arange(ROWS),
        modalities(arrays, kind),
    )
    if name in OWN_CODE:  # The estimator decides how a user's code meets the settings, so it is fitted.
        estimator = MRLNSClassifier if classes else MRLNSRegressor
        small = {"hidden": (4,), "code_width": 4, "epochs": 1, "random_state": 0}
        model = estimator(**small, **OWN_CODE[name]).fit(x, rows % 2)
        assert isinstance(model._fitted.backbone, OwnBackbone | Encoded)
        model._fitted = Fitted(**vars(model._fitted) | {"weights": patterned(model._fitted.weights)})
        model.save(f"{name}.npz")
        return
    target = Target.of_classes(list("xyz")[:classes]) if classes else Target.of_values(rows - 2.0)
    scalings = [Scaling.fit(modality, values, rows) for modality, values in x.items()]
    batch = {"inputs": tuple(x.values()), "label": target.encode(rows % 2)}
    shapes = jax.eval_shape(Model(method, config, target).init, jax.random.key(0), batch)
    Fitted(method, config, target, scalings, patterned(exported(shapes))).save(f"{name}.npz")


def write_vae_model(name, arrays):
    from nested_vae_jax.config import Config
    from nested_vae_jax.fitted import Fitted
    from nested_vae_jax.model import Problem
    from nested_vae_jax.scaling import Scaling

    from nested_vae_jax.methods import MODELS

    (method, kind), code = VAE_MODELS[name], OWN_CODE.get(name, {})
    widths = dict.fromkeys(("latent", "outer_latent", "shared_latent", "plus_latent"), 4)
    config = Config(hidden=(8, 8), nested_hidden=(8, 8), channels=4, plus_cutoff=0.0, **widths)
    scaling = Scaling.fit(arrays[kind])
    problem = Problem(
        tuple(scaling.shape), scaling.likelihood, 3, 10, code.get("network"), code.get("decoder")
    )
    training, x, key = (
        MODELS[method](config, problem).method(),
        scaling.apply(arrays[kind]),
        jax.random.key(0),
    )
    partners = x if kind == "images" else x + np.random.default_rng(0).normal(0, 0.3, x.shape).astype("f4")
    batch = {"x": np.stack([x, partners]), "group": np.tile(np.arange(len(x)) % 3, (2, 1))}
    params = patterned(jax.eval_shape(training.init, key, batch)[0], gain=1.7)  # ReLUs weaken the signal.
    if state := MODELS[method](config, problem).initial_state():  # One step gives valid covariances.
        state = jax.device_get(jax.jit(training.loss)(params, state, batch, key, 0)[1][1])
    Fitted(method, config, problem, scaling, (params, state), {"seen": {"threshold_": 1.0}}).save(
        f"{name}.npz"
    )


def write_models():
    np.savez_compressed("inputs.npz", **generated_inputs())
    expected = {}
    for name in (*MRLNS_MODELS, *VAE_MODELS):
        (write_vae_model if name in VAE_MODELS else write_mrlns_model)(name, np.load("inputs.npz"))
        np.savez_compressed(f"{name}.npz", **dict(np.load(f"{name}.npz")))
        for call, values in outputs(".", name).items():
            assert values.dtype.kind != "f" or (np.isfinite(values).all() and np.ptp(values, axis=0).any())
            expected[f"{name}/{call}"] = values.astype("f4") if values.dtype.kind == "f" else values
    np.savez_compressed("expected.npz", **expected)


def command(line):
    from experiments.harness import driver
    from experiments.mrlns.settings import BINARY as MRLNS
    from experiments.nested_vae.settings import BINARY as NESTED_VAE

    name, *arguments = line.split()
    return driver.run({"mrlns": MRLNS, "nested-vae": NESTED_VAE}[name], arguments)


def tidy(folder):
    """Removes what nothing reads, and this machine's paths."""
    shutil.rmtree(Path(folder, "figures"), ignore_errors=True)
    for name in ("report.html", "summary.md", "checkpoints/.lock"):
        Path(folder, name).unlink(missing_ok=True)
    for pattern in ("config.flags", "manifest.json", "commit_success.txt"):
        for path in Path(folder).rglob(pattern):
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


def write_bert():
    """A fine-tuned BERT predicts only through its run folder, which needs no checkpoints for that."""
    with mock.patch("jax.config.update"):  # It is too late to choose the number of devices.
        fixture = runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))["tiny_bert"]
    Path("tiny_bert").mkdir()
    fixture.__wrapped__(mock.Mock(mktemp=lambda name: Path("tiny_bert")))
    rng = np.random.default_rng(0)
    text = [" ".join(rng.choice(["good", "bad", "film", "ungood", "a"], 2 + row % 3)) for row in range(24)]
    labels = [float(line.count("good") - line.count("bad")) for line in text]
    np.savez_compressed(
        "clips.npz", raw_text=text, label=labels, split=np.repeat(["train", "valid", "test"], 8)
    )
    train = "--experiment=sentiment --modalities=raw_text --bert=tiny_bert --fine_tune --max_words=8"
    small = "--methods=mrlns --seeds=1 --epochs=10 --hidden=8 --code_width=4 --learning_rate=0.01"
    assert command(f"mrlns --workdir=run --data=clips.npz {train} {small}") == 0
    shutil.rmtree("run/checkpoints/mrlns")
    Path("run/metrics.csv").unlink()
    assert command("mrlns --workdir=run --data=clips.npz --mode=predict --output=predicted.npz") == 0
    tidy("run")


def write_half_trained():
    from sweep_jax.checkpoints import Checkpoint

    rng, label, write = np.random.default_rng(0), np.arange(120) % 3, Checkpoint.write
    a, b = np.eye(3)[label] + rng.normal(0, 0.3, (120, 3)), rng.normal(size=(120, 2))
    np.savez_compressed("rows.npz", a=a.astype("f4"), b=b.astype("f4"), label=label)

    def stop_in_an_epoch(checkpoint, tree):
        if checkpoint.step == 13:  # The step is odd, so one batch's gradient is waiting for the next.
            write(checkpoint, tree)
            raise KeyboardInterrupt

    for name, arguments in HALF_TRAINED.items():
        with (
            mock.patch.object(Checkpoint, "write", stop_in_an_epoch),
            mock.patch("sweep_jax.programs._CHUNK_SECONDS", 0),
        ):
            assert command(f"{name} {arguments} --workdir={name} --checkpoint_seconds=0") == 130
        tidy(name)
        shutil.copytree(name, "copy")
        assert command(f"{name} {arguments} --workdir=copy") == 0
        predict = f"--mode=predict --data=rows.npz --output=resumed/{name}/predicted.npz"
        assert command(f"{name} --workdir=copy {predict}") == 0
        for table in ("results.csv", "metrics.csv"):
            shutil.copy(Path("copy", table), Path("resumed", name))
        shutil.rmtree("copy")


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    for part, record in {
        "models": write_models,
        "bert": write_bert,
        "half_trained": write_half_trained,
    }.items():
        if not (root / part).exists():
            (root / part).mkdir()
            os.chdir(root / part)
            record()
