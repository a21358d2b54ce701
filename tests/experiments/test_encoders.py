"""Tiny random models stand in for those of the Hub. The slow tests download real ones."""

import http.server
import json
import runpy
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

from fit_jax.data.encoders import encoder, files
from fit_jax.data.encoders.encoder import PretrainedEncoder
from mrlns_jax import MRLNSClassifier
from nested_vae_jax import NestedVAE

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
sentence_transformers = pytest.importorskip("sentence_transformers")

Y = np.arange(40) % 2
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
WHISPER = {
    "d_model": 8,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "max_source_positions": 50,
    "vocab_size": 4,
}
WHISPER |= {f"{part}_attention_heads": 2 for part in ("encoder", "decoder")}
WHISPER |= {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
PATCHES = SIZES | {"image_size": 16, "patch_size": 8}
PIXELS = "ViTImageProcessorPil", {"size": {"height": 16, "width": 16}}
# Each model's class and settings, and those of its preprocessing.
MODELS = {
    "vit": ("ViTForImageClassification", PATCHES, *PIXELS),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
        *PIXELS,
    ),
    "clip": ("CLIPModel", {"vision_config": PATCHES, "text_config": SIZES, "projection_dim": 6}, *PIXELS),
    "mae": ("ViTMAEModel", PATCHES | {"patch_size": 4}, *PIXELS),
    "whisper": ("WhisperForConditionalGeneration", WHISPER, "WhisperFeatureExtractor", {"chunk_length": 1}),
    "wav2vec": (
        "Wav2Vec2ForCTC",
        SIZES | {"conv_dim": [4] * 7, "num_conv_pos_embedding_groups": 2},
        "Wav2Vec2FeatureExtractor",
        {},
    ),
    "ast": ("ASTModel", SIZES | {"max_length": 100}, "ASTFeatureExtractor", {"max_length": 100}),
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    for name, (model, settings, processor, options) in MODELS.items():
        model = getattr(transformers, model)
        model(model.config_class(**settings)).save_pretrained(folder / name)
        getattr(transformers, processor)(**options).save_pretrained(folder / name)
    return folder


@pytest.fixture
def table(tmp_path, monkeypatch):
    """The colour, the pitch and the words each tell the class, as does the folder."""
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(0), []
    for row, y in enumerate(Y):
        photo, clip = Path(f"photos/{y}/{row}.png"), Path(f"clips/{y}/{row}.wav")
        photo.parent.mkdir(parents=True, exist_ok=True), clip.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(60, size=(70 + row, 90, 3)) + 190 * np.array([y, 0, 1 - y])
        Image.fromarray(pixels.astype(np.uint8)).save(photo)
        steps = np.arange(320 * rng.integers(10, 14))
        soundfile.write(clip, 0.5 * np.sin(steps * (0.1, 0.9)[y]) + rng.normal(0, 0.01, len(steps)), 16_000)
        rows.append((str(photo), str(clip), f"a {('bad', 'good')[y]} film" + " a" * (row // 2), y))
    return pd.DataFrame(rows, columns=["photo", "clip", "note", "label"])


def embedded(kind, name, cells):
    return PretrainedEncoder.find(kind, str(name)).embed(pd.Series(cells))


@torch.no_grad()
def own_image_vectors(name, paths):
    """What the model's own classifier, or CLIP's projection, reads."""
    processor = transformers.models.auto.image_processing_auto.AutoImageProcessor.from_pretrained(
        name, backend="pil"
    )
    inputs = processor([Image.open(path) for path in paths], return_tensors="pt")
    if "clip" in Path(name).name:
        return transformers.CLIPModel.from_pretrained(name).get_image_features(**inputs).pooler_output
    if "dino" in Path(name).name:
        return transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    model.classifier = torch.nn.Flatten()
    return model(**inputs).logits


@pytest.mark.parametrize("name", ["vit", "resnet", "clip"])
def test_image_vectors_are_those_of_transformers(name, tiny, table):
    expected = own_image_vectors(tiny / name, table.photo)
    np.testing.assert_allclose(embedded("image", tiny / name, table.photo), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/dinov2-small"]
)
def test_real_image_models(name, table):
    from sklearn.datasets import load_sample_images

    paths = table.photo[:3].tolist()
    for place, image in enumerate(load_sample_images().images):
        Image.fromarray(image).save(path := f"{place}.png")
        paths[place] = path
    np.testing.assert_allclose(embedded("image", name, paths), own_image_vectors(name, paths), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_real_text_models(name):
    name, texts = (
        f"sentence-transformers/{name}",
        ["A good film.", "Très bien 👍", "素晴らしい映画", "long " * 600],
    )
    with pytest.warns(UserWarning, match="only the first (384|128) tokens"):
        found = embedded("text", name, texts)
    np.testing.assert_allclose(
        found, sentence_transformers.SentenceTransformer(name).encode(texts), atol=1e-5
    )


@pytest.mark.parametrize("name", ["whisper", "wav2vec", "ast"])
@torch.no_grad()
def test_a_clip_is_pooled_as_its_model_says_or_over_all_layers(name, tiny, tmp_path):
    """One second fills the tiny Whisper, so `transformers` needs no padding."""
    waves = np.random.default_rng(0).normal(0, [[0.01], [0.2]], (2, 16_000)).astype(np.float32)
    paths = [tmp_path / f"{each}.wav" for each in ("first", "second", "both")]
    for path, wave in zip(paths, [*waves, waves.ravel()], strict=True):
        soundfile.write(path, wave, 16_000, "FLOAT")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tiny / name)
    model = transformers.AutoModel.from_pretrained(tiny / name)
    inputs = extractor(list(waves), sampling_rate=16_000, return_tensors="pt")
    output = (model.encoder if name == "whisper" else model)(**inputs, output_hidden_states=True)
    expected = output.pooler_output if name == "ast" else torch.stack(output.hidden_states[1:]).mean((0, 2))
    found = embedded("audio", tiny / name, paths)
    np.testing.assert_allclose(found[:2], expected, atol=1e-5)
    if name != "wav2vec":  # The others read one second at a time.
        np.testing.assert_allclose(found[2], expected.mean(0), atol=1e-5)


@torch.no_grad()
def test_whisper_reads_a_short_clip_as_a_model_of_that_length_would(tiny, tmp_path):
    wave = np.random.default_rng(0).normal(0, 0.1, 6400).astype(np.float32)
    soundfile.write(tmp_path / "short.wav", wave, 16_000, "FLOAT")
    soundfile.write(tmp_path / "click.wav", wave[:1], 16_000)
    weights = transformers.WhisperModel.from_pretrained(tiny / "whisper").encoder.state_dict()
    short = transformers.WhisperModel(transformers.WhisperConfig(**WHISPER | {"max_source_positions": 20}))
    short.encoder.load_state_dict(
        weights | {"embed_positions.weight": weights["embed_positions.weight"][:20]}
    )
    inputs = transformers.WhisperFeatureExtractor()(wave, sampling_rate=16_000, max_length=6400)
    layers = (
        short.eval().encoder(torch.tensor(inputs.input_features), output_hidden_states=True).hidden_states
    )
    found = embedded("audio", tiny / "whisper", [tmp_path / "short.wav", tmp_path / "click.wav"])
    np.testing.assert_allclose(found[:1], torch.stack(layers[1:]).mean((0, 2)), atol=1e-5)


def with_modules(bert, folder, pooling="sentence_transformers.models.Pooling"):
    shutil.copytree(bert, folder)
    (folder / "1_Pooling").mkdir()
    config = {
        "word_embedding_dimension": 8,
        "pooling_mode_cls_token": True,
        "pooling_mode_mean_tokens": False,
    }
    (folder / "1_Pooling/config.json").write_text(json.dumps(config))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 6}))
    modules = [("", "sentence_transformers.models.Transformer"), ("1_Pooling", pooling)]
    listed = [
        {"idx": at, "name": str(at), "path": path, "type": kind} for at, (path, kind) in enumerate(modules)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    return folder


@torch.no_grad()
def test_a_text_model_s_own_pooling_and_limit_are_obeyed(tiny_bert, tmp_path):
    bert, text = transformers.BertModel.from_pretrained(tiny_bert), ["a good film . bad film"]
    whole, cut = (bert(torch.tensor([ids]))[0] for ids in ([2, 9, 4, 6, 10, 5, 6, 3], [2, 9, 4, 6, 10, 3]))
    np.testing.assert_allclose(embedded("text", tiny_bert, text), whole.mean(1), atol=1e-5)
    with pytest.warns(UserWarning, match="only the first 6 tokens"):
        found = embedded("text", with_modules(tiny_bert, tmp_path / "cls"), text)
    np.testing.assert_allclose(found, cut[:, 0], atol=1e-5)


def test_each_kind_is_learned_saved_and_embedded_once(tiny, tiny_bert, table, monkeypatch):
    kinds = {
        "photo": f"image:{tiny / 'resnet'}",
        "clip": f"audio:{tiny / 'whisper'}",
        "note": f"text:{tiny_bert}",
    }
    x = table.drop(columns="label")
    for place, column in enumerate(kinds):
        x.loc[place, column] = None
    model = MRLNSClassifier("late", modalities={name: name for name in kinds}, kinds=kinds).fit(
        x[:30], Y[:30]
    )
    assert model.column_kinds_ == {name: {name: kind} for name, kind in kinds.items()}
    assert (model._fitted.encode({name: x[[name]] for name in kinds}).present[:3] != np.eye(3)).all()
    model.save("model.npz")
    chances = model.predict_proba(x)
    monkeypatch.setattr(encoder, "_network", None)
    shutil.copytree("photos", "moved")
    x["photo"] = x.photo.str.replace("photos", "moved")
    np.testing.assert_array_equal(MRLNSClassifier.load("model.npz").predict_proba(x), chances)
    for name in kinds:
        alone = x[30:].assign(**dict.fromkeys(kinds.keys() - {name}))
        assert model.score(alone, Y[30:]) == 1


def test_a_saved_model_refuses_other_weights_or_preprocessing(tiny, table):
    shutil.copytree(tiny / "vit", "vit")
    model = NestedVAE("pca", kind="image:vit").fit(table[["photo"]], Y)
    Path("vit/README.md").write_text("This changes nothing.")
    assert len(model.transform(table[["photo"]])) == 40
    for name in ("preprocessor_config.json", "model.safetensors"):
        original = (file := Path("vit", name)).read_bytes()
        file.write_bytes(original[:-1] + b" ")
        with pytest.raises(ValueError, match="'photo' was fitted with other weights or settings than 'vit'"):
            model.transform(table[["photo"]])
        file.write_bytes(original)


def test_what_cannot_be_an_encoder_is_refused_by_name(tiny, tiny_bert, table):
    from safetensors.numpy import load_file, save_file

    for name, source in {"gap": tiny / "vit", "text_gap": tiny_bert}.items():
        weights = load_file(shutil.copytree(source, Path(name)) / "model.safetensors")
        save_file({key: w for key, w in weights.items() if ".1." not in key}, f"{name}/model.safetensors")
    shutil.copytree(tiny / "vit", "pickled")
    Path("pickled/model.safetensors").rename("pickled/pytorch_model.bin")
    shutil.copytree(tiny / "vit", "cut")
    Path("cut/model.safetensors").write_bytes(b"short")
    faults = {
        "image:gap": "lack weights",
        "text:text_gap": "lack weights",
        "image:pickled": "pickle",
        "image:cut": "",
        "image:./no/such/folder": "no such folder",
        f"image:{tiny / 'mae'}": "random",
        f"image:{tiny / 'whisper'}": "an image model",
        f"audio:{tiny / 'vit'}": "a sound model",
        f"text:{tiny / 'vit'}": "a text model",
    }
    for kind, words in faults.items():
        with pytest.raises(
            ValueError, match=f"'photo' needs the encoder '{kind.partition(':')[2]}'.*{words}"
        ):
            MRLNSClassifier("linear", kinds={"photo": kind}).fit(table[["photo"]], Y)


def test_no_code_of_a_model_is_run(tiny, tiny_bert, table):
    text, image = (
        with_modules(tiny_bert, Path("text"), "own.Pooling"),
        shutil.copytree(tiny / "vit", Path("image")),
    )
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (image / "config.json").write_text(json.dumps(config))
    for kind, folder in {"text": text, "image": image}.items():
        (folder / "own.py").write_text("open('ran', 'w').close()")
        with pytest.raises(ValueError, match="code"):
            embedded(kind, folder, table.photo)
    assert not Path("ran").exists()
    config = json.loads((tiny / "vit/config.json").read_text()) | {"attn_implementation": "maker/kernel"}
    (image / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="the kernel maker/kernel"):
        embedded("image", image, table.photo)


def test_a_bad_image_is_refused_with_its_row(tiny, table):
    Path("empty.png").touch()
    Image.new("RGB", (1, 300)).save("thin.png")
    for name, words in {"absent.png": "not a file", "empty.png": "is whole", "thin.png": "Crop"}.items():
        x = table[["photo"]].replace(table.photo[17], name)
        with pytest.raises(ValueError, match=f"{name}.*{words}.* row 17"):
            MRLNSClassifier("linear", kinds={"photo": f"image:{tiny / 'vit'}"}).fit(x, Y)


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """An empty download folder, and a local Hub that has no models."""
    import huggingface_hub

    class Empty(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RevisionNotFound" if "typo" in self.path else "RepoNotFound")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Empty) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield huggingface_hub.constants
        server.shutdown()
    files._snapshot.cache_clear()


def test_an_unknown_model_or_revision_and_no_network_are_named(hub, monkeypatch):
    for name, words in {"maker/model": "no public model", "maker/model@typo": "no revision 'typo'"}.items():
        with pytest.raises(ValueError, match=f"'{name}'.*{words}"):
            PretrainedEncoder.find("image", name)
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match=r"'maker/model'.*cannot be reached"):
        PretrainedEncoder.find("image", "maker/model")


def test_a_model_keeps_its_revision_when_the_hub_has_a_newer_one(hub, tiny, table, monkeypatch):
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    copy, old, new = Path("hub/models--maker--model"), "a" * 40, "b" * 40
    shutil.copytree(tiny / "vit", copy / "snapshots" / old)
    shutil.copytree(tiny / "resnet", copy / "snapshots" / new)
    (copy / "refs").mkdir(), (copy / "refs/main").write_text(old)

    def fitted(name):
        files._snapshot.cache_clear()
        return MRLNSClassifier("linear", kinds={"photo": f"image:{name}"}).fit(table[["photo"]], Y)

    model = fitted("maker/model")
    before = model.predict_proba(table[["photo"]])
    (copy / "refs/main").write_text(new)
    for name, revision in {"maker/model": new, f"maker/model@{old}": old}.items():
        assert fitted(name)._fitted.encodings[0].columns["photo"]["revision"] == revision
    np.testing.assert_array_equal(model.predict_proba(table[["photo"]]), before)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match=r"pip install '.\[pretrained\]'"):
        PretrainedEncoder.find("image", "maker/model")


def test_the_commands_embed_a_table_s_files_and_a_folder(tiny, table, shell):
    table.assign(photo="../" + table.photo).to_csv(Path("clips", "table.csv"), index=False)
    kind, quick = f"image:{tiny / 'resnet'}", "--seeds=1 --experiment=custom"
    shell(
        f"mrlns {quick} --data=clips/table.csv --modalities=photo --kinds=photo={kind} "
        "--methods=linear --nocontrols"
    )
    assert "The pictures in 'photo' were embedded" in Path("run/report.html").read_text().replace(
        "&#39;", "'"
    )
    shell("mrlns --mode=predict --data=photos --output=out.csv")
    written = pd.read_csv("out.csv")
    assert len(written) == 40 and (written.prediction == written.id.str[0].astype(int)).all()
    Path("clips", "table.csv").unlink()
    assert "hold some images" not in Path("run/report.html").read_text()
    shell(f"nested-vae {quick} --data=clips --kind=audio:{tiny / 'whisper'} --methods=pca --workdir=codes")
    assert shell.means("codes")["pca", "group_f1"] == 1
    assert (
        "Wrote 40 rows" in shell("nested-vae --mode=predict --data=clips --output=z.csv --workdir=codes").out
    )


def test_a_released_model_with_an_encoder_gives_the_recorded_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "released")
    found = runpy.run_path("record_newer_models.py")["outputs"]("format_3/newer_models", "encoder", tmp_path)
    np.testing.assert_allclose(found, np.load("format_3/newer_models/expected.npz")["encoder"], atol=1e-3)
