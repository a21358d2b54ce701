"""Gives format 1's weights their names. Format 1 numbered each kind of layer in the order of its creation.

This module is frozen: it describes the networks as they were, and calls none of the present ones.
"""

from typing import Any

Tree = dict[str, Any]


def renamed(params: Tree, state: Tree) -> tuple[Tree, Tree]:
    """Returns a format-1 model's weights under their present names. The state has no layers, and is kept."""
    return {name: _network(tree, name == "decoder") for name, tree in params.items()}, state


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
