"""Applies the examples of docs/architecture.md to a copy of the source, and uses what they add."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```py\n# (\S+)\n(.*?)```\n\nAdd `(.+?)` to `(\w+)` in `(\S+)`", re.DOTALL)
PROGRAM = """
import numpy as np
from experiments.harness import driver
from experiments.mrlns.settings import BINARY
from mrlns_jax import MRLNSClassifier
from nested_vae_jax import NestedVAE

rng, label = np.random.default_rng(0), np.arange(200) % 2
x = {"genes": np.exp(4 * label[:, None] + rng.normal(3, 1, (200, 3))).round(), "b": rng.normal(size=(200, 3))}
np.savez("d.npz", **x, label=label)
flags = "--experiment=custom --data=d.npz --modalities=genes,b --kinds=genes=logged --seeds=1 --epochs=20"
flags += " --methods=late_sum,agree --late_width=7 --agreement_weight=0.5 --learning_rate=0.01 --hidden=8"
assert driver.run(BINARY, [*flags.split(), "--workdir=run"]) == 0
assert ",agreement," in open("run/metrics.csv").read()
for method in "late_sum", "agree":
    assert MRLNSClassifier.load(f"run/models/{method}.npz").score(x, label) > 0.97
model = MRLNSClassifier("late_sum", kinds={"genes": "logged"}, settings={"late_width": 7}, epochs=1)
model.fit(x, label)
assert model.get_weights()["params"]["predictor"]["head_0"]["hidden_0"]["kernel"].shape == (3, 7)
model = MRLNSClassifier(settings={"plus_experts": ["centroids"], "centroid_shrinkage": 2.0})
model.fit({name: values[:100] for name, values in x.items()}, label[:100]).save("centroids.npz")
new = {name: values[100:] for name, values in x.items()}
assert MRLNSClassifier.load("centroids.npz").score(new, label[100:]) > 0.9
assert "centroids" in MRLNSClassifier(epochs=1).fit(x, label).get_weights()["params"]["fusion"]["experts"]
codes = NestedVAE("pca", kind="logged").fit(x["genes"], label).transform(x["genes"])
np.testing.assert_allclose(codes, NestedVAE("pca").fit_transform(np.log1p(x["genes"]), label), atol=1e-5)
"""


def test_a_model_a_term_an_expert_and_a_kind_each_take_one_file_and_one_entry(tmp_path):
    for package in ("experiments", "fit_jax", "mrlns_jax", "nested_vae_jax"):
        shutil.copytree(ROOT / package, tmp_path / package)
    examples = EXAMPLE.findall((ROOT / "docs" / "architecture.md").read_text("utf-8"))
    assert len(examples) == 4
    for path, code, entry, table, module in examples:
        (tmp_path / path).write_text(code)
        name = re.search(r"^class (\w+)", code, re.MULTILINE)[1]
        imported = f"from {path.removesuffix('.py').replace('/', '.')} import {name}\n"
        text = (tmp_path / module).read_text("utf-8")
        text, count = re.subn(rf"^({table}: .* = {{)", rf"{imported}\1{entry},", text, flags=re.MULTILINE)
        assert count == 1
        (tmp_path / module).write_text(text, "utf-8")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    assert "no effect" not in done.stderr
