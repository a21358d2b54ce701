import pickle
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from experiments.harness import flags
from experiments.mrlns.settings import BINARY as MRLNS
from experiments.nested_vae.settings import BINARY as NESTED_VAE

ROOT = Path(__file__).parents[2]
TEXT = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
SNIPPETS = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
COMMANDS = re.findall(r"^((?:mrlns|nested-vae) --[^#\n]*)", TEXT.replace("\\\n", ""), re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("index", range(len(SNIPPETS)))
def test_the_assertions_of_each_python_snippet_hold(index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in SNIPPETS[index]
    if "import scanpy" in SNIPPETS[index]:
        pytest.importorskip("scanpy")
    exec(SNIPPETS[index], {})


@pytest.mark.parametrize("command", [command for command in COMMANDS if "--experiment" in command])
def test_each_command_has_valid_flags(command):
    name, *arguments = shlex.split(command)
    binary = {"mrlns": MRLNS, "nested-vae": NESTED_VAE}[name]
    assert (
        f"--experiment={flags.resolve(binary, flags.parse(binary, arguments).given).experiment}" in arguments
    )


def write_stand_ins(real_data):
    """A file for each name that the manual's commands use."""
    real = {
        "fashion": "mnist",
        "mnist": "mnist",
        "adult": "adult",
        "utkface64.tar.gz": "utkface/utkface64.tar.gz",
    }
    real |= {name: f"tables/{name}" for name in ("mice.csv.gz", "reviews.csv.gz")}
    real |= {"mosi_utterance.npz": "mosi/mosi_utterance.npz", "uci_mfeat.npz": "mfeat/uci_mfeat.npz"}
    for name, target in (real | {"label.csv": "mosi/label.csv", "sdk": "mosi"}).items():
        Path(name).symlink_to(real_data / target)
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    table = pd.DataFrame(rng.normal(size=(60, 4)), columns=["text_1", "text_2", "audio_1", "audio_2"])
    table.assign(label=labels).to_csv("mine.csv")
    table.to_csv("new.csv")
    for row, label in enumerate(labels):
        (folder := Path("photos", str(row % 2), str(label))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 12, 3), dtype=np.uint8)).save(folder / f"{row}.png")
    part = {name: rng.normal(size=(20, 6, 3)) for name in ("text", "audio", "vision")} | {
        "labels": rng.normal(size=20)
    }
    Path("aligned_50.pkl").write_bytes(
        pickle.dumps(dict.fromkeys(["train", "valid", "test"], part), protocol=4)
    )


@pytest.mark.slow
def test_each_command_runs_at_a_small_size(shell, real_data, tiny_bert):
    """With one seed, one epoch and one method. They run in order, as some apply another's model."""
    write_stand_ins(real_data)
    small = {
        "train_rows": 64,
        "test_rows": 32,
        "per_class": 5,
        "bert": tiny_bert,
        "image_size": 8,
        "hidden": 4,
    }
    for index, command in enumerate(COMMANDS):
        name, *arguments = shlex.split(command)
        binary = {"mrlns": MRLNS, "nested-vae": NESTED_VAE}[name]
        parsed = flags.parse(binary, arguments)
        if parsed.mode == "predict":
            assert "Wrote 60 rows" in shell(command).out
            continue
        values, folder = flags.resolve(binary, parsed.given).values, parsed.workdir or index
        changes = {key: value for key, value in small.items() if key in values}
        on_dmd_or_misa = values.get("backbone", "mlp") != "mlp" and "mrlns" in values["methods"]
        method = "mrlns" if on_dmd_or_misa else values["methods"][-1]
        changes |= {"seeds": 1, "epochs": 1, "methods": method, "workdir": folder}
        shell(" ".join([command, *(f"--{key}={value}" for key, value in changes.items())]))
        assert len(shell.results(folder)), command
