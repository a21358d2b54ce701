"""The methods, by name."""

from fit_jax.model import Family
from nested_vae_jax.baselines.ada_gvae import AdaGVAE
from nested_vae_jax.baselines.beta_vae import BetaVAE
from nested_vae_jax.baselines.contrastive import Contrastive
from nested_vae_jax.baselines.dip_vae import DipVAEI, DipVAEII
from nested_vae_jax.baselines.hamaguchi import Hamaguchi
from nested_vae_jax.baselines.info_vae import InfoVAE
from nested_vae_jax.baselines.linear import LinearTwin
from nested_vae_jax.baselines.mathieu import Mathieu
from nested_vae_jax.baselines.ml_vae import MLVAE
from nested_vae_jax.baselines.pca import PrincipalComponents
from nested_vae_jax.migrations.model_file import from_format_2, migrated
from nested_vae_jax.models.coder import Coder, PairProblem
from nested_vae_jax.models.nested import Nested
from nested_vae_jax.models.plus import NestedPlus

MODELS: dict[str, type[Coder]] = {
    "nested_vae": Nested,
    "nested_vae_plus": NestedPlus,
    "beta_vae": BetaVAE,
    "dip_vae_i": DipVAEI,
    "dip_vae_ii": DipVAEII,
    "info_vae": InfoVAE,
    "ml_vae": MLVAE,
    "ada_gvae": AdaGVAE,
    "mathieu": Mathieu,
    "hamaguchi": Hamaguchi,
    "contrastive": Contrastive,
    "linear": LinearTwin,
    "pca": PrincipalComponents,
}
FAMILY = Family("NestedVAE", MODELS, PairProblem, {1: migrated, 2: from_format_2})
