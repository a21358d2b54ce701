"""Records a file of each kind of model that format 3 added, and what it gives.

Usage: python record_newer_models.py FOLDER, in the folder that holds this file.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from PIL import Image

from mrlns_jax import MRLNSClassifier, MRLNSRegressor
from nested_vae_jax import NestedVAE

ENCODER = "format_3/tiny_vit"


def rows():
    """`RandomState` never changes its streams."""
    rng, kind, site = np.random.RandomState(0), np.arange(240) % 3, np.arange(240) // 80
    x = 2 * rng.normal(size=(3, 12))[kind] + rng.normal(size=(3, 12))[site] + rng.normal(size=(240, 12))
    return x, kind, site, rng.normal(40, 9, 240), rng.poisson(np.exp(x / 3))


def files(folder):
    """Writes a tone and a picture for each of 30 rows."""
    table = pd.DataFrame({end: [f"{folder}/{row}.{end}" for row in range(30)] for end in ("wav", "png")})
    for row, (sound, picture) in enumerate(table.to_numpy()):
        soundfile.write(sound, 0.5 * np.sin(np.arange(2000) * (0.2 + row / 50)), 8000)
        Image.fromarray(np.uint8(np.arange(768).reshape(16, 16, 3) * row % 256)).save(picture)
    return table


def fitted(name, scratch):
    x, kind, site, age, counts = rows()
    two = {"modalities": {"a": slice(6), "b": slice(6, 12)}, "settings": {"plus_folds": 2}, "random_state": 0}
    high = np.arange(30) > 14
    return {
        "intervals": lambda: MRLNSRegressor(**two).fit(x, np.exp(x[:, 0] / 3) + age / 40),
        "sets": lambda: MRLNSClassifier(**two).fit(x, kind),
        "boosting": lambda: MRLNSClassifier("boosting", random_state=0).fit(x, kind),
        "audio": lambda: MRLNSClassifier("linear").fit(files(scratch)[["wav"]], high),
        "encoder": lambda: MRLNSClassifier("linear", kinds={"png": f"image:{ENCODER}"}).fit(
            files(scratch)[["png"]], high
        ),
        "domains": lambda: NestedVAE(random_state=0).fit(x, domains=site, keep=age),
        "counts": lambda: NestedVAE(kind="counts", random_state=0).fit(counts, domains=site),
        "network": lambda: NestedVAE(hidden=(8,), epochs=3, random_state=0).fit(x, kind, site),
    }[name]()


def outputs(folder, name, scratch):
    x, _, site, _, counts = rows()
    file, x = Path(folder, f"{name}.npz"), counts if name == "counts" else x
    if name in ("domains", "counts", "network"):
        model = NestedVAE.load(file)
        wider = model.add_domains(x[:80] + 1, domains=np.full(80, 7))
        known = [use(x[::20], domains=site[::20]) for use in (model.transform, model.correct, model.novelty)]
        return np.column_stack([*known, wider.correct(x[:12] + 1, domains=np.full(12, 7))])
    lacking = np.where((np.arange(12) > 5)[:, None] & (np.arange(12) > 5), np.nan, x[:12])
    if name == "intervals":
        model = MRLNSRegressor.load(file)
        return np.c_[model.predict(lacking), model.predict_interval(lacking)]
    model = MRLNSClassifier.load(file)
    if name == "sets":
        return np.c_[model.predict_proba(lacking), model.predict_set(lacking)]
    return model.predict_proba(lacking if name == "boosting" else files(scratch)[model.feature_names_in_])


NAMES = "intervals", "sets", "boosting", "audio", "domains", "counts", "network"

if __name__ == "__main__":
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=8, **sizes)).save_pretrained(
        ENCODER
    )
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(ENCODER)
    (folder := Path(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        for name in (*NAMES, "encoder"):
            fitted(name, scratch).save(folder / f"{name}.npz")
        expected = {name: outputs(folder, name, scratch) for name in (*NAMES, "encoder")}
    np.savez_compressed(folder / "expected.npz", **expected)
