import json
import os
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the workers, which already take a core each
jax.config.update("jax_num_cpu_devices", 2)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")

DATA_VARIABLE = "MRLNS_NESTED_VAE_DATA"


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    """Tests share their compiled programs, between workers too, and leave the user's caches alone."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(folder))
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", 2**32)  # With a limit, JAX locks the cache.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
        yield


@pytest.fixture
def float64():
    """Turns on double precision. `jax.enable_x64` would do it, but the lowest JAX lacks that."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def compilations():
    """The names of the programs that JAX compiles or reads from its cache on disk, as a growing list."""
    names, listening = [], [True]

    def note(event, seconds, fun_name="", **_):
        if listening and event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    listening.clear()


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A folder with a random BERT of width 8, in Hugging Face's layout. It knows a few words."""
    from safetensors.numpy import save_file

    folder, rng = tmp_path_factory.mktemp("bert"), np.random.default_rng(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "un", "##good", "a", "."]
    config = {"vocab_size": len(words), "hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 2, "max_position_embeddings": 64, "model_type": "bert"}
    (folder / "config.json").write_text(json.dumps(config))
    piece = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "model": {"type": "WordPiece", "vocab": {word: i for i, word in enumerate(words)}, **piece},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    tables = {"word": len(words), "position": 64, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, 8) for name, rows in tables.items()}
    dense = {f"attention.self.{name}": (8, 8) for name in ("query", "key", "value")}
    dense |= {"attention.output.dense": (8, 8), "intermediate.dense": (16, 8), "output.dense": (8, 16)}
    norms = ["embeddings"]
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        for name, shape in dense.items():
            shapes |= {f"{layer}.{name}.weight": shape, f"{layer}.{name}.bias": shape[:1]}
    weights = {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}
    for name in norms:
        weights |= {
            f"{name}.LayerNorm.gamma": rng.normal(1, 0.1, 8),
            f"{name}.LayerNorm.beta": rng.normal(0, 0.1, 8),
        }
    save_file({f"bert.{name}": w.astype("f4") for name, w in weights.items()}, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, as `python -m experiments.datasets` fills it."""
    if not os.environ.get(DATA_VARIABLE):
        pytest.skip(f"{DATA_VARIABLE} does not name a folder of real data")
    return Path(os.environ[DATA_VARIABLE]).resolve()


@pytest.fixture(scope="session")
def licensed_data(real_data):
    """The same folder, if it also has the data sets that each user must get from their makers."""
    if not all((real_data / name).exists() for name in ("mosi", "utkface", "tables/reviews.csv.gz")):
        pytest.skip(f"{real_data} lacks CMU-MOSI, UTKFace or the reviews")
    return real_data
