"""Records a format-2 file of MulT, of Self-MM and of a model on BERT's top layer, with what they give.

Usage: python record_sentiment_models.py FOLDER

The models are not trained. Each weight holds a pattern of its own, as in `record_models.py`.
"""

import runpy
import sys
from pathlib import Path

import jax
import numpy as np

from mrlns_jax import MRLNSRegressor

FIRST_FORMAT = Path(__file__).with_name("format_1")
SHARED = runpy.run_path(str(Path(__file__).with_name("record_models.py")))
BERT = FIRST_FORMAT / "bert" / "tiny_bert"
TEXTS = ["a good film", "ungood", "bad bad film.", "", "a film", "good good"]
METHODS = {"mult": "mult", "self_mm": "self_mm", "bert_top_layer": "self_mm"}


def inputs(name):
    x = SHARED["modalities"](np.load(FIRST_FORMAT / "models" / "inputs.npz"), "unaligned")
    return x | {"text": TEXTS} if name == "bert_top_layer" else x


def outputs(folder, name):
    return MRLNSRegressor.load(Path(folder, f"{name}.npz"), bert=BERT).predict(inputs(name))


def write_model(path, name):
    from fit_jax.data.dataset import Dataset, Input
    from fit_jax.data.splits import Split
    from fit_jax.fitted import Fitted
    from fit_jax.nn.bert import Pretrained
    from mrlns_jax.family import FAMILY
    from mrlns_jax.networks.bert import Bert
    from mrlns_jax.target import Target
    from mrlns_jax.training.predictor import Problem
    from mrlns_jax.transcripts import frozen_states

    x, tuned, notes, rows = inputs(name), None, {}, np.arange(len(TEXTS))
    if name == "bert_top_layer":
        bert = Pretrained(BERT)
        x = {"bert": frozen_states(bert, bert.tokenise(x.pop("text"), 8)[0], 1)} | x
        tuned, notes = Bert(bert.sizes, bert, 1, True), {"bert": bert.digest, "aligned": False}
    data = Dataset({key: Input(values, "sequence") for key, values in x.items()}, Split(rows)).encoded()
    model = FAMILY.create(METHODS[name], {}, Problem(Target.of_values(rows - 2.0), tuple(x), bert=tuned))
    batch = {"inputs": data.values, "label": np.float32(rows)}
    weights = SHARED["patterned"](jax.eval_shape(model.method().init, jax.random.key(0), batch))
    Fitted(model, weights, data.encodings, data.layouts, notes=notes).save(path, FAMILY)
    np.savez_compressed(path, **dict(np.load(path)))


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    for name in METHODS:
        write_model(folder / f"{name}.npz", name)
    expected = {name: outputs(folder, name) for name in METHODS}
    assert all(np.ptp(values) > 1e-3 for values in expected.values()), expected
    np.savez_compressed(folder / "expected.npz", **expected)
