"""Gives format 1's weights their names. Format 1 numbered each kind of layer in the order of its creation.

This module is frozen: it describes the networks as they were, and calls none of the present ones.
"""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Tree = dict[str, Any]
Path = tuple[str, ...]
Layers = list[tuple[str, str]]  # Each is the old class of a layer or a weight, and its new path.

_NAMES = ("text", "audio", "vision")
_MATRICES = ("query", "key", "value", "out", "up", "down")


def renamed(params: Tree, state: Tree, network: str, steps: Sequence[int] = ()) -> tuple[Tree, Tree]:
    """Returns the weights of a format-1 model under their present names.

    Args:
        params: The parameters by part: those of a model file, or a checkpoint's with a leading axis of runs.
        state: The batch statistics by part, and a checkpoint's flat `average`.
        network: The name of the backbone or the baseline, or `own` for a user's backbone. A user's encoders
            before the `mlp` backbone count as `mlp`.
        steps: Each modality's padded number of steps, with 1 for a vector. Only `dmd` needs them.
    """
    new_state: Tree = {}
    for part, collections in state.items():
        if part == "average":
            new_state[part] = np.asarray(collections)[
                ..., _order(params, network, steps, collections.ndim - 1)
            ]
        else:
            new_state[part] = {name: _part(part, tree, network, params) for name, tree in collections.items()}
    return {part: _part(part, tree, network, params, steps) for part, tree in params.items()}, new_state


def upgraded(
    leaves: Mapping[str, np.ndarray], network: str, steps: Sequence[int] = ()
) -> dict[str, np.ndarray]:
    """Returns a format-1 checkpoint's leaves under their present names. The arguments are those of `renamed`.

    The optimiser's flat vectors are put into the new order of the weights.
    """
    tree = _nested({tuple(name.split("/")): leaf for name, leaf in leaves.items()})
    order = _order(tree["model"]["0"], network, steps, 1)
    for name in {"model", "best_model"} & set(tree):
        params, state = renamed(tree[name]["0"], tree[name].get("1", {}), network, steps)
        tree[name] = {"0": params, "1": state}
    return {
        "/".join(path): leaf[:, order] if path[0] == "optimizer" and leaf.shape[1:] == order.shape else leaf
        for path, leaf in _flat(tree).items()
    }


def _flat(tree: Tree) -> dict[Path, Any]:
    """Returns the leaves by path, in the order in which JAX flattens dictionaries."""
    leaves: dict[Path, Any] = {}
    for name, node in sorted(tree.items()):
        below = _flat(dict(node)) if isinstance(node, Mapping) else {(): node}
        leaves |= {(name, *path): leaf for path, leaf in below.items()}
    return leaves


def _nested(leaves: Mapping[Path, Any]) -> Tree:
    tree: Tree = {}
    for path, leaf in leaves.items():
        node = tree
        for name in path[:-1]:
            node = node.setdefault(name, {})
        node[path[-1]] = leaf
    return tree


def _order(params: Tree, network: str, steps: Sequence[int], leading_axes: int) -> np.ndarray:
    """Returns, for each place of the new flat vector of weights, its place in the old one."""
    places, start = {}, 0
    for path, leaf in _flat(params).items():
        shape = leaf.shape[leading_axes:]
        places[path] = np.arange(start, start + math.prod(shape)).reshape(1, *shape)
        start += math.prod(shape)
    moved = renamed(_nested(places), {}, network, steps)[0]
    return np.concatenate([leaf.ravel() for leaf in _flat(moved).values()])


def _part(part: str, tree: Tree, network: str, params: Tree, steps: Sequence[int] = ()) -> Tree:
    """Renames the parameters or the batch statistics of one part."""
    if part.endswith("_heads") and network != "dmd":
        return _mlp(tree) if network != "own" or _are_default_heads(tree) else tree
    if part == "text" or network == "own":
        return tree
    if network == "mlp":
        return {
            name: _mlp(node) if name in ("shared", "private", "layers") else node
            for name, node in tree.items()
        }
    role = {"complement": "extractor", "invariant_heads": "heads", "specific_heads": "heads"}.get(part, part)
    counts: Counter[str] = Counter()
    paths = {}
    for kind, path in _layers(network, params)[role]:
        paths[f"{kind}_{counts[kind]}"] = tuple(path.split("/"))
        counts[kind] += 1
    leaves = {
        paths[name]: node["weight"] if name.startswith("Uniform") else node
        for name, node in tree.items()
        if not name.startswith("_Weights")
    }
    stacks = (
        _transformers(tree, params["extractor"], steps) if (network, part) == ("dmd", "predictor") else {}
    )
    return _nested(leaves) | stacks


def _are_default_heads(tree: Tree) -> bool:
    """Only checkpoints hold heads. Ours are dense layers whose biases are runs × modalities × outputs."""
    return all(
        re.fullmatch(r"Dense_\d+", name) and np.ndim(node.get("bias")) == 3 for name, node in tree.items()
    )


def _mlp(tree: Tree) -> Tree:
    names = [*(f"hidden_{depth}" for depth in range(len(tree) - 1)), "output"]
    return {name: tree[f"Dense_{depth}"] for depth, name in enumerate(names)}


def _transformers(predictor: Tree, extractor: Tree, steps: Sequence[int]) -> Tree:
    """Joins DMD's stacks, of which there was one for each shape of job, into one for each stage."""
    if len(steps) != 3:
        raise ValueError(f"DMD's weights need the steps of three modalities, not {steps}.")
    kernels = [extractor[f"Uniform_{m}"]["weight"] for m in range(3)]
    lengths = [count - kernel.shape[-2] + 1 for count, kernel in zip(steps, kernels, strict=True)]
    stages: dict[str, list[Any]] = {
        "summaries": lengths,
        "crossmodal": list(itertools.permutations(lengths, 2)),
        "memories": lengths,
    }
    axis, numbers, joined = kernels[0].ndim - 3, itertools.count(), {}
    for stage, shapes in stages.items():
        groups = defaultdict(list)
        for job, shape in enumerate(shapes):
            groups[shape].append(job)
        stacks = [_flat(predictor.get(f"_Weights_{next(numbers)}", {})) for _ in groups]
        sizes = [stack["norm_scale",].shape[axis] if stack else 0 for stack in stacks]
        if sizes != [len(jobs) for jobs in groups.values()]:
            raise ValueError(f"These weights of DMD were not trained on {steps} steps.")
        order = np.argsort(np.concatenate(list(groups.values())))
        for old in stacks[0]:
            name, bias = old[0].removesuffix("_bias"), old[0].endswith("_bias")
            path = (name, "bias" if bias else "kernel") if name in _MATRICES else old
            joined[stage, *path] = np.concatenate([stack[old] for stack in stacks], axis).take(order, axis)
    return _nested(joined)


def _kernels(*names: str) -> Layers:
    return [("Uniform", f"{name}/kernel") for name in names]


def _dense(*names: str) -> Layers:
    return [("Uniform", f"{name}/{weight}") for name in names for weight in ("kernel", "bias")]


def _perceptron(name: str, depth: int = 1) -> Layers:
    return _dense(*(f"{name}/hidden_{index}" for index in range(depth)), f"{name}/output")


def _lstm(*names: str) -> Layers:
    return _chain(_dense(f"{name}_input") + _kernels(f"{name}_recurrent") for name in names)


def _bidirectional(*names: str) -> Layers:
    return _chain(_lstm(f"{name}_forward", f"{name}_backward") for name in names)


def _chain(lists: Any) -> Layers:
    return list(itertools.chain.from_iterable(lists))


def _layers(network: str, params: Tree) -> dict[str, Layers]:
    """Lists each part's layers in the order in which format 1 created them."""
    if network == "dmd":
        return _dmd()
    if network == "misa":
        return _misa((sum(name.startswith("LayerNorm") for name in params["extractor"]) + 1) // 2)
    return _baselines()[network]


def _dmd() -> dict[str, Layers]:
    def heads(*names: str) -> Layers:
        return _dense(*(f"{name}_{layer}" for name in names for layer in ("inner", "residual", "output")))

    graphs = _chain(
        _dense(f"{name}_logits", f"{name}_vectors") + _kernels(f"{name}_edges")
        for name in ("homogeneous", "heterogeneous")
    )
    decoupling = _chain(_kernels(f"{name}_decoder") + _dense(f"{name}_margin") for name in _NAMES)
    encoders = _kernels(*(f"{name}_encoder" for name in ("shared", *_NAMES)))
    return {
        "extractor": _kernels(*(f"{name}_convolution" for name in _NAMES)) + encoders,
        "predictor": _dense(*(f"{name}_gate" for name in (*_NAMES, "shared"))) + heads("fused"),
        "heads": heads(*_NAMES),
        "objective": heads("shared", *_NAMES) + graphs + decoupling,
    }


def _misa(count: int) -> dict[str, Layers]:
    extractor: Layers = []
    for m in range(1, count):
        extractor += [*_bidirectional(f"lstm_{m}_lower", f"lstm_{m}_upper"), ("LayerNorm", f"lstm_{m}_norm")]
    for m in range(count):
        extractor += [*_dense(f"projection_{m}"), ("LayerNorm", f"projection_{m}_norm")]
    encoder = _dense("query_key_value", "attention_output") + _perceptron("feed_forward")
    norms = [("LayerNorm", "attention_norm"), ("LayerNorm", "feed_forward_norm")]
    return {
        "extractor": extractor + _dense(*(f"private_{m}" for m in range(count)), "shared"),
        "predictor": encoder + norms + _perceptron("head"),
        "objective": _dense(*(f"decoder_{m}" for m in range(count))),
    }


def _baselines() -> dict[str, dict[str, Layers]]:
    encodings = _lstm("text_lstm") + _dense("text")
    for name in _NAMES[1:]:
        encodings += [("BatchNorm", f"{name}_norm"), *_perceptron(name, 2)]

    lstms = _lstm(*(f"{name}_lstm" for name in _NAMES))
    memory = _dense("retain_hidden", "retain_gate", "update_hidden", "update_gate") + _perceptron("candidate")
    mfn = lstms + _perceptron("attention") + memory
    vertices = ("text_audio", "text_vision", "audio_vision", "trimodal", "top")
    graph = _dense(*_NAMES, "edges_hidden", "edges_output", "efficacies")
    graph += _dense(*(f"{name}_{layer}" for name in vertices for layer in ("hidden", "output")))

    generators: Layers = []
    for name in _NAMES:
        generators += _lstm(f"{name}_encoder") + _dense(f"{name}_latent") + _perceptron(f"{name}_factor")
        generators += _lstm(f"{name}_decoder") + _dense(f"{name}_frames")

    translator = _bidirectional("first_encoder", "second_encoder") + _lstm("summary_lstm")
    decoders: Layers = []
    for name in ("first_decoder", "second_decoder"):
        decoders += _dense(f"{name}/start", f"{name}/attention") + _kernels(f"{name}/score")
        decoders += _lstm(f"{name}/lstm") + _dense(f"{name}/frames")

    raven = [("BatchNorm", "audio_norm")]
    for name in _NAMES[1:]:
        raven += _dense(f"{name}_projection") + _lstm(f"{name}_lstm") + _dense(f"{name}_gate")

    head = _perceptron("head")
    return {
        "tfn": {"predictor": encodings + _perceptron("head", 2)},
        "lmf": {"predictor": [*encodings, ("LowRankFusion", "fusion")]},
        "mfn": {"predictor": mfn + head},
        "graph_mfn": {"predictor": lstms + graph + memory + head},
        "mfm": {
            "predictor": mfn + _dense("joint_latent") + _perceptron("joint_factor") + head,
            "objective": generators,
        },
        "mctn": {"predictor": translator + _dense("summary_score", "head"), "objective": decoders},
        "raven": {"predictor": raven + _dense("shift") + _lstm("text_lstm") + _dense("head")},
    }
