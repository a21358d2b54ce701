"""With equal weights, our sentiment models give the outputs, losses and gradients of the MMSA package's.

Each of MMSA's models is built from its own settings for CMU-MOSI, and gets our weights through a table of
names. The same table takes our gradients to its layout. Dropout is off on both sides. A test's docstring says
how it steps around what we do differently. `pytest -s` prints the largest differences.
"""

import importlib
import importlib.util
import itertools
import json
import sys
import types
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fit_jax.frames import Frames
from mrlns_jax.backbones.base import Forward, Prediction, mean_error
from mrlns_jax.backbones.misa import MISA
from mrlns_jax.baselines.base import BatchRows
from mrlns_jax.methods import BASELINES

pytestmark = pytest.mark.slow
if importlib.util.find_spec("MMSA") is None:
    pytest.skip("needs the `peers` extra", allow_module_level=True)
torch = pytest.importorskip("torch")

TOLERANCE = 1e-4
NAMES = ("text", "audio", "vision")
THEIR_NAMES = ("text", "audio", "video")
LABELS = np.float32([-3.0, -1.2, 0.0, 0.4, 2.6])  # Their count is odd, so the errors' signs cannot cancel.


class Settings(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class StoredBert(torch.nn.Module):
    """Replaces MMSA's BERT, and returns the vectors that a test gives it."""

    def __init__(self, **_):
        super().__init__()

    def forward(self, _):
        return self.vectors


@pytest.fixture(scope="module")
def mmsa():
    """Returns a function that builds one of MMSA's models and its trainer, without dropout.

    Their modules are imported under empty packages, since the real ones import every model and its libraries.
    """
    root = Path(importlib.util.find_spec("MMSA").origin).parent
    configured = json.loads((root / "config" / "config_regression.json").read_text())
    with pytest.MonkeyPatch.context() as patch:
        folders = [
            f"{top}/{each}" for top in ("models", "trains") for each in ("", "singleTask", "multiTask")
        ]
        for folder in map(Path, ["", "utils", "models/subNets", *folders]):
            package = types.ModuleType(".".join(["MMSA", *folder.parts]))
            package.__path__ = [str(root / folder)]
            patch.setitem(sys.modules, package.__name__, package)
        nets, utils = sys.modules["MMSA.models.subNets"], sys.modules["MMSA.utils"]
        features = importlib.import_module("MMSA.models.subNets.FeatureNets")
        nets.SubNet, nets.TextSubNet, nets.BertTextEncoder = features.SubNet, features.TextSubNet, StoredBert
        utils.MetricsTop, utils.dict_to_str = importlib.import_module("MMSA.utils.metricsTop").MetricsTop, str

        def build(name, inputs, **changes):
            own, folder = configured[name.lower()], "multiTask" if name == "SELF_MM" else "singleTask"
            settings = Settings(own["commonParams"] | own["datasetParams"]["mosi"], **changes)
            settings.update(train_mode="regression", dataset_name="mosi", device="cpu")
            settings.feature_dims = [x.values.shape[-1] for x in inputs]
            model, trainer = (
                getattr(importlib.import_module(f"MMSA.{top}.{folder}.{name}"), name)(settings)
                for top in ("models", "trains")
            )
            return model.eval(), trainer

        yield build
    for name in [name for name in sys.modules if name.startswith("MMSA.")]:
        del sys.modules[name]


class Ours(nn.Module):
    """Runs a function that creates layers. Without a `dropout` key, they drop nothing."""

    function: object

    @nn.compact
    def __call__(self, *arguments):
        return self.function(*arguments)

    def variables_for(self, *arguments):
        """Returns initial weights plus noise, so that no bias is zero and no norm's scale is one."""
        rng, key = np.random.default_rng(1), jax.random.key(0)
        init = jax.jit(self.init, compiler_options={"xla_backend_optimization_level": 0})
        variables = jax.device_get(init({"params": key, "dropout": key}, *arguments))
        noisy = jax.tree.map(lambda w: np.float32(w + rng.normal(0, 0.02, w.shape)), variables["params"])
        return variables | {"params": noisy}

    def differentiated(self):
        """Returns a function for `((loss, (outputs, state)), gradients)`, if ours gives `(loss, outputs)`."""

        def loss(params, state, *arguments):
            (value, outputs), state = self.apply({"params": params, **state}, *arguments, mutable=[*state])
            return value, (outputs, state)

        return jax.jit(jax.value_and_grad(loss, has_aux=True))


def clips(steps, widths=(12, 5, 7), lengths=None, seed=0):
    """Returns random text, audio and vision. Without `lengths` they have no padding."""
    rng, inputs = np.random.default_rng(seed), []
    for m, (count, width) in enumerate(zip(steps, widths, strict=True)):
        real = np.int32([count] * len(LABELS) if lengths is None else lengths[m])
        values = rng.normal(size=(len(LABELS), count, width)) * (np.arange(count) < real[:, None])[..., None]
        inputs.append(Frames(np.float32(values), real))
    return inputs


def tensor(array):
    return torch.tensor(np.asarray(array))


def tensors(inputs):
    return [tensor(x.values) for x in inputs]


def tokens(text):
    """MMSA's B×3×T tokens, of which only the mask is read."""
    return tensor(text.mask[:, None, :, 0]).repeat(1, 3, 1).float()


def linear(name, layer):
    return {f"{name}.weight": layer["kernel"].T, f"{name}.bias": layer["bias"]}


def norm(name, layer):
    return {f"{name}.weight": layer["scale"], f"{name}.bias": layer["bias"]}


def perceptron(names, layers):
    ours = [*(f"hidden_{depth}" for depth in range(len(names) - 1)), "output"]
    return merged(linear(name, layers[own]) for name, own in zip(names, ours, strict=True))


def merged(tables):
    return {name: value for table in tables for name, value in table.items()}


def lstm(name, params, own, suffix="_l0"):
    """PyTorch adds two biases where we have one. `load` sets the second to zero."""
    return {
        f"{name}.weight_ih{suffix}": params[f"{own}_input"]["kernel"].T,
        f"{name}.bias_ih{suffix}": params[f"{own}_input"]["bias"],
        f"{name}.weight_hh{suffix}": params[f"{own}_recurrent"]["kernel"].T,
    }


def load(model, table):
    weights = dict(model.named_parameters())
    with torch.no_grad():
        for name, value in table.items():
            assert weights[name].shape == value.shape, name
            weights[name].copy_(tensor(value))
        for name in weights:
            if ".bias_hh" in name:
                weights[name].zero_()


def difference(ours, theirs):
    theirs = theirs.detach().numpy()
    assert np.shape(ours) == theirs.shape
    return float(np.abs(np.asarray(ours) - theirs).max())


def assert_agree(title, model, table, ours, theirs):
    """`ours` is a loss, outputs and gradients in a table. `theirs` is the loss and outputs of `model`.

    Gradients must also agree relative to each array's largest, as some are below the tolerance altogether.
    """
    (loss, outputs, gradients), (their_loss, their_outputs) = ours, theirs
    model.zero_grad()
    their_loss.backward()
    expected = {name: w.grad for name, w in model.named_parameters() if w.grad is not None}
    named = table(jax.device_get(gradients))
    assert named.keys() == {name for name in expected if ".bias_hh" not in name}
    assert sum(x.size for x in named.values()) == sum(x.size for x in jax.tree.leaves(gradients))
    gaps = {name: difference(x, expected[name]) for name, x in named.items()}
    shares = {name: gap / float(expected[name].abs().max()) for name, gap in gaps.items() if gap}
    found = {
        "outputs": difference(outputs, their_outputs),
        "loss": difference(loss, their_loss),
        "gradients": max(gaps.values()),
    }
    print(
        title, *(f"{name} {gap:.1e}" for name, gap in found.items()), f"relative {max(shares.values()):.1e}"
    )
    assert all(gap < TOLERANCE for gap in found.values()), found
    assert {name: share for name, share in shares.items() if not share < 10 * TOLERANCE} == {}
    assert np.ptp(outputs) > 10 * TOLERANCE


def check_baseline(name, inputs, model, trainer, table, forward):
    def run(inputs):
        outputs = BASELINES[name]({}).predict(inputs, 1, True)
        return mean_error(outputs, LABELS, "regression"), outputs

    ours = Ours(run)
    state = ours.variables_for(inputs)
    params = state.pop("params")
    (loss, (outputs, _)), gradients = ours.differentiated()(params, state, inputs)
    load(model, table(params))
    expected = forward()
    their_loss = trainer.criterion(expected, tensor(LABELS[:, None]))
    assert_agree(name, model, table, (loss, outputs, gradients), (their_loss, expected))


def encoders(p):
    table = lstm("text_subnet.rnn", p, "text_lstm") | linear("text_subnet.linear_1", p["text"])
    for own, name in zip(NAMES[1:], THEIR_NAMES[1:], strict=True):
        table |= norm(f"{name}_subnet.norm", p[f"{own}_norm"])
        table |= perceptron([f"{name}_subnet.linear_{depth}" for depth in (1, 2, 3)], p[own])
    return table


def tfn(p):
    """MMSA's outer product runs over audio, vision and text, and ours over text, audio and vision."""
    table = encoders(p) | perceptron([f"post_fusion_layer_{depth}" for depth in (1, 2, 3)], p["head"])
    first = table["post_fusion_layer_1.weight"].reshape(64, 33, 33, 129)
    return table | {"post_fusion_layer_1.weight": first.transpose(0, 2, 3, 1).reshape(64, -1)}


def lmf(p):
    fusion = p["fusion"]
    table = {f"{name}_factor": fusion[f"factor_{m}"].swapaxes(0, 1) for m, name in enumerate(THEIR_NAMES)}
    return encoders(p) | table | {"fusion_weights": fusion["weights"].T, "fusion_bias": fusion["bias"][None]}


@pytest.mark.parametrize(("name", "table"), [("TFN", tfn), ("LMF", lmf)], ids=["tfn", "lmf"])
def test_tensor_fusion(mmsa, name, table):
    """The text has no padding, which MMSA's LSTM would read. Its loader averages audio and vision."""
    inputs = clips((6, 9, 4))
    model, trainer = mmsa(name, inputs)
    model.audio_subnet.norm.train(), model.video_subnet.norm.train()
    text, *others = tensors(inputs)
    means = [x.mean(dim=1, keepdim=True) for x in others]
    check_baseline(name.lower(), inputs, model, trainer, table, lambda: model(text, *means)["M"])


def memory(p):
    table = merged(lstm(f"lstm_{m}", p, f"{own}_lstm", "") for m, own in zip("lav", NAMES, strict=True))
    for name, own in {"gamma1": "retain", "gamma2": "update"}.items():
        table |= linear(f"{name}_fc1", p[f"{own}_hidden"]) | linear(f"{name}_fc2", p[f"{own}_gate"])
    table |= perceptron(["att2_fc1", "att2_fc2"], p["candidate"])
    return table | perceptron(["out_fc1", "out_fc2"], p["head"])


def test_mfn(mmsa):
    """The clips are aligned and have no padding."""

    def table(p):
        return memory(p) | perceptron(["att1_fc1", "att1_fc2"], p["attention"])

    inputs = clips((6, 6, 6))
    model, trainer = mmsa("MFN", inputs)
    check_baseline("mfn", inputs, model, trainer, table, lambda: model(*tensors(inputs))["M"])


def test_graph_mfn(mmsa):
    """MMSA gets our sigmoid on the efficacies, and its inner vertices are registered as weights."""
    inputs = clips((6, 6, 6))
    model, trainer = mmsa("Graph_MFN", inputs)
    model.graph_mfn.efficacy_model.append(torch.nn.Sigmoid())
    model.graph_mfn.inner = torch.nn.ModuleList(model.graph_mfn.networks.values())
    vertices = {f"inner.{i}": f"{m}_{n}" for i, (m, n) in enumerate(itertools.combinations(NAMES, 2))}
    vertices |= {"inner.3": "trimodal", "t_network": "top", "efficacy_model": "edges"}

    def table(p):
        named = memory(p) | linear("graph_mfn.efficacy_model.2", p["efficacies"])
        named |= merged(linear(f"{m}_transform", p[own]) for m, own in zip("lav", NAMES, strict=True))
        for name, own in vertices.items():
            named |= linear(f"graph_mfn.{name}.0", p[f"{own}_hidden"])
            named |= linear(f"graph_mfn.{name}.1.0", p[f"{own}_output"])
        return named

    check_baseline("graph_mfn", inputs, model, trainer, table, lambda: model(*tensors(inputs))["M"])


def transformer(name, stack, index):
    own = jax.tree.map(lambda leaf: leaf[index], stack)
    table = {f"{name}.layer_norm.weight": own.pop("last_norm_scale")}
    table[f"{name}.layer_norm.bias"] = own.pop("last_norm_bias")
    for depth in range(4):
        p, layer = jax.tree.map(lambda leaf, depth=depth: leaf[depth], own), f"{name}.layers.{depth}"
        joined = [p[each] for each in ("query", "key", "value")]
        table[f"{layer}.self_attn.in_proj_weight"] = np.vstack([each["kernel"].T for each in joined])
        table[f"{layer}.self_attn.in_proj_bias"] = np.hstack([each["bias"] for each in joined])
        table |= linear(f"{layer}.self_attn.out_proj", p["out"])
        table |= linear(f"{layer}.fc1", p["up"]) | linear(f"{layer}.fc2", p["down"])
        for number, each in enumerate(("norm", "second_norm")):
            weights = {"scale": p[f"{each}_scale"], "bias": p[f"{each}_bias"]}
            table |= norm(f"{layer}.layer_norms.{number}", weights)
    return table


def mult(p):
    table = perceptron(["proj1", "proj2"], p["residual"]) | linear("out_layer", p["head"])
    for index, (m, n) in enumerate(itertools.permutations("lav", 2)):
        table |= transformer(f"trans_{m}_with_{n}", p["crossmodal"], index)
    for index, m in enumerate("lav"):
        table |= transformer(f"trans_{m}_mem", p["memories"], index)
        table[f"proj_{m}.weight"] = p[f"{NAMES[index]}_convolution"]["kernel"].transpose(2, 0, 1)
    return table


@pytest.mark.parametrize("vision_steps", [4, 1], ids=["sequences", "one_vector"])
def test_mult(mmsa, vision_steps):
    """We get a padded, unaligned batch. MMSA masks no padding, so it gets each clip alone, in our margins.

    Its transformers get their position embeddings, which the paper has and the package leaves switched off.
    """
    lengths = [[6, 1, 3, 5, 2], [9, 8, 2, 5, 4], np.minimum([4, 4, 1, 2, 3], vision_steps)]
    inputs = clips((6, 9, vision_steps), lengths=lengths)
    model, trainer = mmsa("MULT", inputs, **({"conv1d_kernel_size_v": 1} if vision_steps == 1 else {}))
    positions = importlib.import_module("MMSA.models.subNets.transformers_encoder.position_embedding")
    for encoder in model.children():
        if hasattr(encoder, "embed_positions"):
            encoder.embed_positions = positions.SinusoidalPositionalEmbedding(encoder.embed_dim)

    def alone(x, row):
        margins = (4, 5) if x.values.shape[1] > 1 else (0, 0)
        return tensor(np.pad(x.values[row, : x.lengths[row]], (margins, (0, 0)))[None])

    def forward():
        return torch.cat([model(*(alone(x, row) for x in inputs))["M"] for row in range(len(LABELS))])

    check_baseline("mult", inputs, model, trainer, mult, forward)


def misa(p):
    """MMSA's order is text, vision, audio, and it groups final states by direction, not by layer."""
    table = linear("shared.shared_1", p["shared"])
    for m, (letter, private) in enumerate(zip("tav", "131", strict=True)):
        first = f"project_{letter}.project_{letter}"
        table |= linear(first, p[f"projection_{m}"]) | norm(f"{first}_layer_norm", p[f"projection_{m}_norm"])
        table |= linear(f"private_{letter}.private_{letter}_{private}", p[f"private_{m}"])
        table |= linear(f"recon_{letter}.recon_{letter}_1", p[f"decoder_{m}"])
        if m:
            states = table[f"{first}.weight"].reshape(128, 2, 2, -1)
            table[f"{first}.weight"] = states.swapaxes(1, 2).reshape(128, -1)
            table |= norm(f"{letter}layer_norm", p[f"lstm_{m}_norm"])
            for depth, own in enumerate(("lower", "upper"), 1):
                table |= lstm(f"{letter}rnn{depth}", p, f"lstm_{m}_{own}_forward")
                table |= lstm(f"{letter}rnn{depth}", p, f"lstm_{m}_{own}_backward", "_l0_reverse")
    layer = "transformer_encoder.layers.0"
    table[f"{layer}.self_attn.in_proj_weight"] = p["query_key_value"]["kernel"].T
    table[f"{layer}.self_attn.in_proj_bias"] = p["query_key_value"]["bias"]
    table |= linear(f"{layer}.self_attn.out_proj", p["attention_output"])
    table |= norm(f"{layer}.norm1", p["attention_norm"]) | norm(f"{layer}.norm2", p["feed_forward_norm"])
    table |= perceptron([f"{layer}.linear1", f"{layer}.linear2"], p["feed_forward"])
    table |= perceptron(["fusion.fusion_layer_1", "fusion.fusion_layer_3"], p["head"])
    codes = table["fusion.fusion_layer_1.weight"].reshape(384, 6, 128)
    return table | {"fusion.fusion_layer_1.weight": codes[:, [0, 2, 1, 3, 5, 4]].reshape(384, -1)}


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_misa_with_its_whole_loss(mmsa):
    """The clips are padded. Audio and vision have the text's lengths, which MMSA takes for theirs."""

    def run(inputs):
        codes = MISA().extract(inputs, True)
        outputs = MISA().predict(codes, 1, True)
        terms = MISA().loss(Forward(codes, Prediction(outputs), None), LABELS, "regression")
        return sum(terms.values()), outputs

    inputs, ours = clips((7, 7, 7), (768, 5, 7), [[7, 3, 1, 5, 6]] * 3), Ours(run)
    params = ours.variables_for(inputs)["params"]
    (loss, (outputs, _)), gradients = ours.differentiated()(params, {}, inputs)

    model, trainer = mmsa("MISA", inputs)
    load(model, misa(params))
    model.bertmodel.vectors, *others = tensors(inputs)
    expected, settings = model(tokens(inputs[0]), *others)["M"], trainer.args
    trainer.model = types.SimpleNamespace(Model=model)
    their_loss = (
        trainer.criterion(expected, tensor(LABELS[:, None]))
        + settings.diff_weight * trainer.get_diff_loss()
        + settings.sim_weight * trainer.get_cmd_loss()
        + settings.recon_weight * trainer.get_recon_loss()
    )
    assert_agree("misa", model, misa, (loss, outputs, gradients), (their_loss, expected))


def self_mm(p):
    table = {}
    for own, name in zip(("fused", *NAMES), ("fusion", *THEIR_NAMES), strict=True):
        table |= linear(f"post_{name}_layer_1", p[f"{own}_features"])
        table |= perceptron([f"post_{name}_layer_2", f"post_{name}_layer_3"], p[f"{own}_head"])
    for own, name in zip(NAMES[1:], THEIR_NAMES[1:], strict=True):
        table |= lstm(f"{name}_model.rnn", p, f"{own}_encoder")
        table |= linear(f"{name}_model.linear_1", p[f"{own}_encoder_output"])
    return table


def test_self_mm_with_its_generated_labels(mmsa):
    """Four epochs of two padded, unaligned batches. The weights stand still, and the inputs change."""
    baseline, count = BASELINES["self_mm"]({}), 2 * len(LABELS)
    baseline.tunes_text = True

    def run(inputs, labels, rows):
        prediction = baseline.predict(inputs, 1, True)
        return sum(
            baseline.loss_of_rows(prediction, labels, BatchRows(rows, count)).values()
        ), prediction.outputs

    lengths = [[4, 2, 3, 4, 2], [9, 1, 4, 7, 2], [3, 6, 6, 1, 5]]
    batches = [clips((4, 9, 6), (768, 5, 7), lengths, seed) for seed in range(8)]
    truth, rng, ours = np.r_[LABELS, -0.5 * LABELS], np.random.default_rng(0), Ours(run)
    state = ours.variables_for(batches[0], LABELS, np.arange(len(LABELS)))
    params, step = state.pop("params"), ours.differentiated()
    model, trainer = mmsa("SELF_MM", batches[0], train_samples=count)
    load(model, self_mm(params))
    trainer.init_labels(torch.arange(count), tensor(truth))

    orders = np.concatenate([rng.permutation(count).reshape(2, -1) for _ in range(4)])
    for number, (inputs, rows) in enumerate(zip(batches, orders, strict=True)):
        (loss, (outputs, state)), gradients = step(params, state, inputs, truth[rows], rows)
        model.text_model.vectors, indexes, epoch = tensor(inputs[0].values), tensor(rows), 1 + number // 2
        expected = model(tokens(inputs[0]), *((tensor(x.values), tensor(x.lengths)) for x in inputs[1:]))
        their_loss = sum(
            trainer.weighted_loss(expected[letter], trainer.label_map[task][indexes], indexes, task)
            for letter, task in trainer.name_map.items()
        )
        assert_agree("self_mm", model, self_mm, (loss, outputs, gradients), (their_loss, expected["M"]))
        features = [expected[f"Feature_{letter}"].detach() for letter in "ftav"]
        if epoch > 1:
            trainer.update_labels(*features, epoch, indexes, expected)
        trainer.update_features(*features, indexes)
        trainer.update_centers()

    generated = state["generated"]["labels"]["bank"]["labels"]
    gap = difference(generated, torch.stack([*trainer.label_map.values()]))
    print(f"self_mm labels {gap:.1e}")
    assert gap < TOLERANCE
    assert (jnp.abs(generated[1:] - truth).mean(axis=1) > 0.1).all()
