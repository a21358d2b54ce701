"""NestedVAE: learn from pairs what two inputs share, and forget the domain they came from."""

from fit_jax.lazy import lazy_attributes
from nested_vae_jax.losses.plus import NestedVAEPlusLoss, nested_vae_plus_loss
from nested_vae_jax.losses.published import (
    NestedVAELoss,
    beta_schedule,
    gaussian_kl,
    gaussian_sample,
    nested_vae_loss,
    reconstruction_loss,
)
from nested_vae_jax.pairs.sampler import PairSampler
from nested_vae_jax.scores.metrics import adjusted_parity, change_accuracy

# These need Flax or Matplotlib, or share a file with a model, so they load on first use.
_LAZY = {
    "NestedVAE": "estimator",
    "NestedVAEObjective": "objectives",
    "NestedVAEPlusObjective": "objectives",
    "ada_gvae_loss": "baselines.ada_gvae",
    "ada_gvae_posteriors": "baselines.ada_gvae",
    "beta_vae_loss": "baselines.beta_vae",
    "contrastive_loss": "baselines.contrastive",
    "dip_vae_i_loss": "baselines.dip_vae",
    "dip_vae_ii_loss": "baselines.dip_vae",
    "find_pairs": "pairs.arrays",
    "gaussian_product": "baselines.ml_vae",
    "hamaguchi_loss": "baselines.hamaguchi",
    "info_vae_loss": "baselines.info_vae",
    "mathieu_discriminator_loss": "baselines.mathieu",
    "mathieu_loss": "baselines.mathieu",
    "ml_vae_loss": "baselines.ml_vae",
    "nested_vae_objective": "objectives",
    "nested_vae_plus_objective": "objectives",
    "plot_codes": "plots",
    "squared_mmd": "baselines.info_vae",
}

__all__ = ["NestedVAELoss", "beta_schedule", "gaussian_kl", "nested_vae_loss", "reconstruction_loss"]
__all__ += ["PairSampler", "adjusted_parity", "change_accuracy", "nested_vae_plus_loss"]
__all__ += ["NestedVAEPlusLoss", "gaussian_sample"]
__all__ += _LAZY
__getattr__ = lazy_attributes(__name__, _LAZY)


def __dir__() -> list[str]:
    return sorted(__all__)
