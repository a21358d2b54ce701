"""What it takes to open a run folder of format 1."""

from typing import Any

from mrlns_jax.migrations import model_file as mrlns
from nested_vae_jax.migrations import model_file as nested_vae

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
_BASELINES = ("tfn", "lmf", "mfn", "graph_mfn", "mfm", "mctn", "raven")


def record(manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns the manifest's `preprocessing`, with the recipes that it left unsaid."""
    found, config = dict(manifest["preprocessing"]), manifest["config"]
    if manifest["binary"] == "mrlns":
        for method in (*mrlns.ON_A_BACKBONE, *_BASELINES, "linear"):
            found[f"recipe of {method}"] = mrlns.recipe(method, config.get("backbone", "mlp"))
        if config["experiment"] == "sentiment":
            found |= {"label range": [-3.0, 3.0], "bucketed batches": False}
        if "modalities" in found:
            found["modalities"] = {name: mrlns.encoding(each) for name, each in found["modalities"].items()}
        return found
    if config["experiment"] == "custom":
        scaling = {name: found.pop(name) for name in ("shape", "offset", "scale")}
        found["modalities"] = {"x": nested_vae.encoding("x", scaling)}
    return found | {f"recipe of {method}": {} for method in config["methods"].split(",")}
