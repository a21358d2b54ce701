import contextlib
import importlib.util
import io
import pickle
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import mrlns_jax
import nested_vae_jax
import sweep_jax
from experiments.benchmarks import mosi_glove
from experiments.datasets import DATASETS
from experiments.harness import flags
from experiments.mrlns.settings import BINARY as MRLNS
from experiments.nested_vae.settings import BINARY as NESTED_VAE

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXT = "\n".join(PAGES.values())
COMMANDS = re.findall(r"^((?:mrlns|nested-vae) --[^#\n]*)", TEXT.replace("\\\n", ""), re.MULTILINE)
# A block of Python, and the block of text that may follow it to show what it prints.
SNIPPET = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
DECIMAL = re.compile(r"-?\d+\.\d+")


def snippets():
    """The tutorials and python.md (in test_own_models.py) run whole, as their snippets share variables."""
    for page, text in PAGES.items():
        whole = page.startswith("tutorial") or page == "python"
        for index, (code, shown) in enumerate([] if whole else SNIPPET.findall(text)):
            marks = [] if page == "README" else [pytest.mark.slow]
            yield pytest.param(code, shown, id=f"{page}-{index}", marks=marks)


def run_snippet(code, shown, names):
    """The words must be as shown. Decimals may differ a little, since rounding errors grow in training."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, names)
    if shown:
        printed = output.getvalue()
        assert DECIMAL.sub("#", printed).split() == DECIMAL.sub("#", shown).split(), printed
        found, expected = ([float(number) for number in DECIMAL.findall(text)] for text in (printed, shown))
        assert found == pytest.approx(expected, abs=0.05), printed


def run_tutorial(page):
    """A tutorial's snippets share their variables, and must save the pictures that it shows."""
    names = {}
    for code, shown in SNIPPET.findall(PAGES[page]):
        assert shown or "print(" not in code
        run_snippet(code, shown, names)
    pictures = re.findall(r"\]\(figures/(.*?)\)", PAGES[page])
    assert sorted(pictures) == sorted(path.name for path in Path().glob("*.png"))


@pytest.mark.parametrize(("code", "shown"), list(snippets()))
def test_each_python_snippet_does_what_it_asserts_or_shows(code, shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in code or shown
    run_snippet(code, shown, {})


@pytest.fixture
def prepared(real_data, tmp_path, monkeypatch):
    """Copies data sets into `data` in an empty folder, so that a tutorial downloads nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("pooch.retrieve")

    def copy(*names):
        for file in (file for name in names for file in DATASETS[name].files):
            Path("data", file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(real_data / file, Path("data", file))

    return copy


@pytest.mark.slow
def test_the_mrlns_tutorial(prepared):
    prepared("ravdess_clips")
    run_tutorial("tutorial-mrlns")


@pytest.mark.slow
def test_the_nested_vae_tutorial(prepared):
    prepared("thickness", "pbmc")
    run_tutorial("tutorial-nested-vae")


def test_each_tutorial_has_a_test_above():
    assert [page for page in PAGES if page.startswith("tutorial")] == [
        "tutorial-mrlns",
        "tutorial-nested-vae",
    ]


def test_the_api_reference_lists_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    packages = mrlns_jax, nested_vae_jax, sweep_jax
    public = [f"{package.__name__}.{name}" for package in packages for name in package.__all__]
    assert sorted(re.findall(r"^::: (.*)", pages, re.MULTILINE)) == sorted(public)


def test_the_navigation_lists_every_page():
    """The strict build of the site does not check this."""
    listed = re.findall(r"\S+\.md$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.MULTILINE)
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert sorted(listed) == sorted(pages)


def test_the_links_of_the_readme_lead_to_files_and_headings():
    """The strict build of the site checks those of the other pages."""
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", PAGES["README"]):
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[Path(path).stem], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("command", [command for command in COMMANDS if "--experiment" in command])
def test_each_command_has_valid_flags(command):
    name, *arguments = shlex.split(command)
    binary = {"mrlns": MRLNS, "nested-vae": NESTED_VAE}[name]
    assert (
        f"--experiment={flags.resolve(binary, flags.parse(binary, arguments).given).experiment}" in arguments
    )


def write_stand_ins(real_data):
    """A file for each name that the manual's commands use."""
    (sounds := Path("data/multimodal/ravdess_clips")).mkdir(parents=True)
    real = {f"data/{name}": name for name in ("adult", "domains", "tables")} | {
        "utkface64.tar.gz": "utkface/utkface64.tar.gz"
    }
    for name, target in (real | {"label.csv": "mosi/label.csv", "sdk": "mosi"}).items():
        Path(name).symlink_to(real_data / target)
    mosi_glove.write(real_data / "mosi", Path("mosi_glove.npz"))
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    clips = pd.DataFrame({"clip": [f"{row}.wav" for row in range(60)], "emotion": labels})
    clips["face"] = rng.normal(size=60)
    clips.assign(actor=clips.index // 3, fold=clips.index // 12).to_csv(sounds / "ravdess.csv", index=False)
    for name in clips["clip"]:
        soundfile.write(sounds / name, rng.normal(0, 0.1, 800), 8000)
    part = {name: rng.normal(size=(20, 6, 3)) for name in ("text", "audio", "vision")} | {
        "labels": rng.normal(size=20)
    }
    Path("aligned_50.pkl").write_bytes(
        pickle.dumps(dict.fromkeys(["train", "valid", "test"], part), protocol=4)
    )


@pytest.mark.slow
def test_each_command_runs_at_a_small_size(shell, licensed_data, tiny_bert):
    """With one seed, one epoch and one method. They run in order, as some apply another's model."""
    write_stand_ins(licensed_data)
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
            assert re.search(r"Wrote (1,080|1,556) rows", shell(command).out)
            continue
        if "=audio:" in command and not importlib.util.find_spec("torch"):
            continue
        values, folder = flags.resolve(binary, parsed.given).values, parsed.workdir or index
        changes = {key: value for key, value in small.items() if key in values}
        changes |= {"fine_tune_layers": 1} if values.get("fine_tune_layers") else {}
        on_dmd_or_misa = values.get("backbone", "mlp") != "mlp" and "mrlns" in values["methods"]
        method = "mrlns" if on_dmd_or_misa else values["methods"][-1]
        method = "nested_vae_plus" if folder == Path("runs/cells") else method  # Only it corrects.
        changes |= {"seeds": 1, "epochs": 1, "methods": method, "workdir": folder}
        shell(" ".join([command, *(f"--{key}={value}" for key, value in changes.items())]))
        assert len(shell.results(folder)), command
