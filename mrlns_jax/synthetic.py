"""The paper's synthetic data: two modalities made from four kinds of cause."""

from typing import Literal, NamedTuple

import numpy as np

Repair = Literal["shrink", "product"]

VARIABLES = ("sn", "sf", "nc", "sc")
# Of each variable's seven noisy copies, three are common and two belong to each modality.
_MODALITIES = (([0, 1, 2, 3, 4], 0.8, 2.2), ([0, 1, 2, 5, 6], 1.0, 2.0))  # copies, α, β


class SyntheticData(NamedTuple):
    """The samples that `synthetic_data` draws.

    Attributes:
        modalities: Two N×20 arrays. Each has five columns for each of sn, sf, nc and sc, in that order.
        labels: The N labels, each 0 or 1.
        variables: The N true values of each of the four hidden variables, by name.
    """

    modalities: tuple[np.ndarray, ...]
    labels: np.ndarray
    variables: dict[str, np.ndarray]


def kappa(t: np.ndarray, alpha: float, beta: float, repair: Repair) -> np.ndarray:
    """The paper's κ(t) = β·max(t − α, 0)·min(t + α, 0) is zero for every t, so this offers two repairs.

    `shrink`: β·(max(t − α, 0) + min(t + α, 0)). `product`: β·max(t + α, 0)·min(t − α, 0).
    """
    if repair == "shrink":
        return beta * (np.maximum(t - alpha, 0) + np.minimum(t + alpha, 0))
    if repair == "product":
        return beta * np.maximum(t + alpha, 0) * np.minimum(t - alpha, 0)
    raise ValueError(f"repair must be 'shrink' or 'product', not {repair!r}.")


def synthetic_data(
    rows: int, s: float, seed: int = 0, repair: Repair = "shrink", reverse: bool = False
) -> SyntheticData:
    """Draws the MRLNS paper's synthetic data, in which the true causes of the label are known.

    There are four hidden variables. `sn` is necessary and sufficient for the label, which is `sn` with 15% of
    its values flipped. `sf` is only sufficient, and `nc` is only necessary. `sc` = s·sn + (1 − s)·N(0, 1) is
    spuriously correlated with the label. Each column of a modality is one of these variables, plus noise of
    standard deviation 0.3, passed through a nonlinear function κ.

    Args:
        rows: The number of samples.
        s: The strength of the spurious correlation, at least 0 and below 1.
        seed: The seed of the random generator.
        repair: The form of κ, which as printed in the paper is zero everywhere. `shrink` is
            β·(max(t − α, 0) + min(t + α, 0)), and `product` is β·max(t + α, 0)·min(t − α, 0).
        reverse: Whether `sc` follows 1 − sn instead, with everything else the same. Use it to make a test
            set on which the spurious variable misleads.

    Returns:
        The two modalities, the labels and the hidden variables.

    Examples:
        >>> from mrlns_jax import synthetic_data
        >>> data = synthetic_data(100, s=0.3)
        >>> [x.shape for x in data.modalities], list(data.variables)
        ([(100, 20), (100, 20)], ['sn', 'sf', 'nc', 'sc'])
    """
    if not 0 <= s < 1:
        raise ValueError(f"s must be in [0, 1), not {s}.")
    rng = np.random.default_rng(seed)
    sn, flip, stray, kept = rng.random((4, rows)) < np.array([[0.5], [0.15], [0.1], [0.9]])
    spurious = s * (sn ^ reverse) + (1 - s) * rng.normal(size=rows)
    variables = np.stack([sn, sn | stray, sn & kept, spurious], axis=1)
    noisy = variables[:, :, None] + rng.normal(0, 0.3, (rows, len(VARIABLES), 7))
    modalities = tuple(
        kappa(noisy[:, :, copies], alpha, beta, repair).reshape(rows, -1).astype(np.float32)
        for copies, alpha, beta in _MODALITIES
    )
    labels = (sn ^ flip).astype(np.int32)
    return SyntheticData(modalities, labels, dict(zip(VARIABLES, variables.T, strict=True)))
