"""Gives format 1's weights their names. Format 1 numbered each kind of layer in the order of its creation.

This module is frozen: it describes the networks as they were, and calls none of the present ones.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

Tree = dict[str, Any]

# What comes before a network's name in a checkpoint: the weights, or one of Adam's moments.
_PREFIX = re.compile(r"((?:best_)?model/0|optimizer/(?:\d+/)*(?:mu|nu))/(.+)")


def renamed(params: Tree, state: Tree) -> tuple[Tree, Tree]:
    """Returns a format-1 model's weights under their present names. The state has no layers, and is kept."""
    return {name: _network(tree, name == "decoder") for name, tree in params.items()}, state


def upgraded(leaves: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns a format-1 checkpoint's leaves under their present names, in an arbitrary order."""
    trees: dict[str, Tree] = defaultdict(dict)
    result = {}
    for name, leaf in leaves.items():
        if found := _PREFIX.fullmatch(name):
            node, (*parents, last) = trees[found[1]], found[2].split("/")
            for parent in parents:
                node = node.setdefault(parent, {})
            node[last] = leaf
        else:
            result[name] = leaf
    for prefix, tree in trees.items():
        result |= _flat(prefix, renamed(tree, {})[0])
    return result


def _flat(path: str, node: Any) -> dict[str, np.ndarray]:
    if not isinstance(node, Mapping):
        return {path: node}
    return {name: leaf for key in node for name, leaf in _flat(f"{path}/{key}", node[key]).items()}


def _network(tree: Tree, decodes: bool) -> Tree:
    """Renames one network's layers. A user's own module is under `network`, and is left alone."""
    dense, convolutions = (sum(name.startswith(kind) for name in tree) for kind in ("Dense_", "Conv_"))
    names = {f"Dense_{depth}": f"hidden_{depth}" for depth in range(dense)}
    for index in range(convolutions):
        if decodes:
            names[f"Conv_{index}"] = f"doubling_{convolutions - 1 - index}"
        else:
            names[f"Conv_{index}"] = f"halving_{index}" if index else "first"
    names |= {f"Dense_{dense - 1}": "output", f"Conv_{convolutions - 1}": "last", "MLP_0": "dense"}
    return {
        names.get(name, name): _network(node, decodes) if name == "MLP_0" else node
        for name, node in tree.items()
    }
