"""The control that learns from the same pairs with no decoder: InfoNCE (van den Oord et al., 2018)."""

from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from nested_vae_jax.losses.published import paired
from nested_vae_jax.models.denoising import Denoising
from nested_vae_jax.models.neural import Losses, SharedWidth, Tree


def _unit(codes: Array) -> Array:
    return codes * jax.lax.rsqrt(jnp.sum(codes**2, axis=-1, keepdims=True) + 1e-12)


def contrastive_loss(
    codes: ArrayLike, groups: ArrayLike | None = None, temperature: ArrayLike = 0.1
) -> Array:
    """Computes the InfoNCE loss (van den Oord et al., 2018) on the cosine similarities of paired codes.

    Let c_p be an input's similarity to its partner, and c_n its similarities to the batch's inputs from other
    groups. With ⟨·⟩ the mean over both members of every pair:

        L = −⟨ln(exp(c_p/τ) / (exp(c_p/τ) + Σ_n exp(c_n/τ)))⟩

    Args:
        codes: The codes of B pairs, of shape 2×B×d.
        groups: The group of each pair, as B integers. By default, each pair is a group of its own.
        temperature: The temperature τ.

    Returns:
        The loss, as a scalar.

    Examples:
        >>> import jax.numpy as jnp
        >>> from nested_vae_jax import contrastive_loss
        >>> print(f"{contrastive_loss(jnp.ones((2, 2, 3))):.3f}")  # ln 3, as all codes are equal
        1.099
    """
    (codes,) = paired(codes=codes)
    pairs = codes.shape[1]
    groups = jnp.arange(pairs) if groups is None else jnp.asarray(groups)
    if groups.shape != (pairs,):
        raise ValueError(f"groups must have one label per pair, shape {(pairs,)}, not {groups.shape}.")
    unit, groups = _unit(codes).reshape(2 * pairs, -1), jnp.tile(groups, 2)
    logits = unit @ unit.T / temperature
    partner = jnp.roll(jnp.eye(2 * pairs, dtype=bool), pairs, axis=1)
    candidates = partner | (groups[:, None] != groups)
    losses = jax.nn.logsumexp(logits, axis=1, where=candidates) - jnp.sum(logits, axis=1, where=partner)
    return losses.mean()


class Contrastive(Denoising):
    """An encoder that is trained with `contrastive_loss`. Its code is its output, scaled to unit length."""

    shared_latent: SharedWidth = 8
    temperature: Annotated[float, "The temperature τ.", "(0, inf)"] = 0.1
    contrastive_dropout: Annotated[float, "The share of input values that is dropped.", "[0, 1)"] = 0.3
    contrastive_weight_decay: Annotated[float, "AdamW's weight decay."] = 0.5

    def modules(self) -> dict[str, tuple[nn.Module, int | None]]:
        return {"encoder": (self.networks.encoder(self.shared_latent), None)}

    def optimizer(self) -> optax.GradientTransformation:
        return self.adamw(self.contrastive_weight_decay)

    def loss(self, params: Tree, state: Tree, x: Array, group: Array, key: Array, step: Array) -> Losses:
        noisy, state = self.noisy(state, x, key, step, self.contrastive_dropout)
        return contrastive_loss(self.apply(params, "encoder", noisy, 2), group, self.temperature), {}, state

    def code(self, params: Tree, state: Tree, x: Array) -> Array:
        return _unit(self.apply(params, "encoder", self.standardised(state, x)))

    def decodings(self, params: Tree, state: Tree, x: Array) -> dict[str, Array]:
        return {}
