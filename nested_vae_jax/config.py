"""The settings of every method. Each annotation holds a description and, for some numbers, a range."""

from dataclasses import dataclass
from typing import Annotated, Literal

from sweep_jax.config import PrecisionSetting

Kernel = Literal["zhao", "rbf", "inverse_multiquadric"]
Outer = Literal["kl", "dip_vae_i", "dip_vae_ii", "info_vae"]


@dataclass(frozen=True)
class Config:
    network: Annotated[Literal["auto", "mlp", "conv"], "The outer networks. 'auto' is 'conv' for images."] = (
        "auto"
    )
    hidden: Annotated[tuple[int, ...], "Hidden widths of 'mlp'. 'conv' uses the last alone."] = (256, 128)
    channels: Annotated[int, "Channels of the first convolution."] = 32
    latent: Annotated[int, "Width of the rivals' codes, and of pca."] = 10
    learning_rate: Annotated[float, "Adam's learning rate.", "(0, inf)"] = 8e-4
    precision: PrecisionSetting = "float32"

    outer_latent: Annotated[int, "nested_vae: width of the outer code."] = 10
    shared_latent: Annotated[int, "nested_vae and contrastive: width of the shared code."] = 8
    nested_hidden: Annotated[tuple[int, ...], "Hidden widths of the nested encoder and decoder."] = (64, 64)
    beta: Annotated[float, "Peak weight of the outer KL in both nested methods."] = 1.0
    outer_weight: Annotated[float, "nested_vae: γ, the weight of the outer VAE."] = 0.5
    nested_weight: Annotated[float, "nested_vae: λ, the weight of the nested VAE."] = 0.5
    nested_beta: Annotated[float, "nested_vae: weight of the nested KL."] = 0.0
    nested_input: Annotated[Literal["mean", "sample"], "nested_vae: what the nested VAE reads."] = "mean"
    stop_target_gradient: Annotated[bool, "nested_vae: treat the partner's code as a constant."] = False
    outer: Annotated[Outer, "nested_vae: the outer VAE's regulariser."] = "kl"

    plus_latent: Annotated[int, "nested_vae_plus: width of the outer and the shared code.", "[1, 256]"] = 16
    plus_dropout: Annotated[float, "nested_vae_plus: share of input values dropped.", "[0, 1)"] = 0.3
    plus_weight_decay: Annotated[float, "nested_vae_plus: AdamW's weight decay."] = 0.5
    plus_outer_weight: Annotated[float, "nested_vae_plus: γ, the weight of the outer VAE."] = 1.0
    plus_agreement: Annotated[float, "nested_vae_plus: α, the weight of the outer codes' agreement."] = 0.3
    plus_bottleneck: Annotated[float, "nested_vae_plus: b, the weight of the nested KL."] = 0.01
    plus_cutoff: Annotated[
        float,
        "nested_vae_plus: drop directions whose pair correlation is below this share of the best.",
        "[0, 1]",
    ] = 0.5
    plus_resolution: Annotated[
        float, "nested_vae_plus: to forget more, round the code to this many within-group deviations."
    ] = 0.0

    beta_vae_beta: Annotated[float, "beta_vae: peak weight of the KL."] = 4.0
    dip_i_off_diagonal: Annotated[float, "dip_vae_i: λ_od."] = 10.0
    dip_i_diagonal: Annotated[float, "dip_vae_i: λ_d."] = 100.0
    dip_ii_off_diagonal: Annotated[float, "dip_vae_ii: λ_od."] = 250.0
    dip_ii_diagonal: Annotated[float, "dip_vae_ii: λ_d."] = 250.0
    info_alpha: Annotated[float, "info_vae: α.", "(-inf, 1]"] = 0.0
    info_weight: Annotated[float, "info_vae: λ."] = 500.0
    info_kernel: Annotated[Kernel, "info_vae: the kernel of the MMD."] = "zhao"
    ada_beta: Annotated[float, "ada_gvae: weight of the KL."] = 1.0
    hamaguchi_similarity: Annotated[float, "hamaguchi: λ₁, the weight of the similarity loss."] = 1.0
    hamaguchi_activation: Annotated[float, "hamaguchi: λ₂, the weight of the activation loss."] = 1.0
    hamaguchi_sparsity: Annotated[float, "hamaguchi: ρ.", "[0, 1]"] = 0.5
    mathieu_adversarial: Annotated[float, "mathieu: weight of the adversarial loss."] = 0.01
    mathieu_kl: Annotated[float, "mathieu: weight of the style's KL, before dividing by the pixels."] = 0.6
    temperature: Annotated[float, "contrastive: τ.", "(0, inf)"] = 0.1
    contrastive_dropout: Annotated[float, "contrastive: share of input values dropped.", "[0, 1)"] = 0.3
    contrastive_weight_decay: Annotated[float, "contrastive: AdamW's weight decay."] = 0.5
