"""Converts the manifest of an older run folder, in memory."""

from collections.abc import Callable
from typing import Any

Manifest = dict[str, Any]

# A run is named by its swept settings in this order, and is found in its checkpoint by that name.
SETTING_ORDER = (
    *("epochs", "batch_size", "patience", "code_width", "input_dropout", "channels", "latent"),
    *("learning_rate", "accumulate", "average", "task_weight", "prediction_weight", "counterfactual_weight"),
    *("constraint_weight", "theta", "margin_share", "representation_weight", "outer_latent", "shared_latent"),
    *("beta", "outer_weight", "nested_weight", "nested_beta", "plus_latent", "plus_dropout"),
    *("plus_weight_decay", "plus_outer_weight", "plus_agreement", "plus_bottleneck", "plus_cutoff"),
    *("plus_resolution", "beta_vae_beta", "dip_i_off_diagonal", "dip_i_diagonal", "dip_ii_off_diagonal"),
    *("dip_ii_diagonal", "info_alpha", "info_weight", "hamaguchi_similarity", "hamaguchi_activation"),
    *("hamaguchi_sparsity", "mathieu_adversarial", "mathieu_kl", "temperature", "contrastive_dropout"),
    "contrastive_weight_decay",
)


def _from_format_1(manifest: Manifest) -> Manifest:
    """Only folders of `synthetic` can still be trained, and those recorded no preprocessing."""
    return manifest | {"preprocessing": {}}


def _from_format_2(manifest: Manifest) -> Manifest:
    """Release 0.2 fitted everything by revision 1, but kept older rules for the NestedVAE folders of 0.1."""
    older = manifest["binary"] == "nested-vae" and manifest["versions"]["mrlns-nested-vae"].startswith("0.1")
    record = manifest["preprocessing"]
    recipes = [name for name in record if name.startswith("recipe of ")]
    methods = [*manifest["config"]["methods"].split(","), *(name.split()[-1] for name in recipes)]
    revisions = dict.fromkeys([manifest["config"]["experiment"], *methods], 0 if older else 1)
    kept = {name: entry for name, entry in record.items() if name not in (*recipes, "scores")}
    return manifest | {"preprocessing": kept, "revisions": revisions}


# By format, what converts a manifest to the next.
MIGRATIONS: dict[int, Callable[[Manifest], Manifest]] = {1: _from_format_1, 2: _from_format_2}
