"""The interface of every NestedVAE method, whether the engine trains it or it has a closed form."""

from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import flax.linen as nn
import numpy as np

from fit_jax.data.dataset import Dataset
from fit_jax.model import Model, Trial, Weights
from nested_vae_jax.domains.correction import Correction
from nested_vae_jax.losses.published import Likelihood
from nested_vae_jax.pairs.sampler import PairSampler, drawn_pairs, mixed_pairs, training_sampler
from nested_vae_jax.scores.metrics import change_threshold
from sweep_jax.blocks import blocks

Width = Annotated[int, "The width of the code."]

_FOUND_PAIRS = 2500  # in an epoch, at most


@dataclass(frozen=True)
class PairProblem:
    """What a method must know about the data to build its networks.

    That is the shape of one input, its likelihood, the number of groups, the number of pairs in an epoch, and
    any networks of the user's own.
    """

    shape: tuple[int, ...]
    likelihood: Likelihood
    groups: int
    pairs: int
    network: nn.Module | None = field(default=None, hash=False)
    decoder: nn.Module | None = field(default=None, hash=False)

    @classmethod
    def of(cls, data: Dataset, **own_code: Any) -> Self:
        ((x, kind, *_),) = data.inputs.values()
        if not hasattr(x, "shape"):
            raise ValueError(f"NestedVAE takes vectors and images, not the kind '{kind}'.")
        pairs = len(data.split.train if data.pairs is None else data.pairs)
        pairs = min(len(data.split.train), _FOUND_PAIRS) if data.pairs_are_found else pairs
        counts = int(data.groups.max()) + 1, pairs
        if kind == "image":
            return cls(x.shape[1:], "bernoulli", *counts, **own_code)
        return cls((x[:1].size,), "gaussian", *counts, **own_code)

    def described(self) -> dict[str, Any]:
        return vars(self) | {"network": self.network is not None, "decoder": self.decoder is not None}

    @classmethod
    def restored(cls, saved: dict[str, Any], path: str | Path, **own_code: Any) -> Self:
        if any(saved[name] != (own_code.get(name) is not None) for name in ("network", "decoder")):
            raise ValueError(f"Give `load` the same `network` and `decoder` that {path} was fitted with.")
        return cls(tuple(saved["shape"]), saved["likelihood"], saved["groups"], saved["pairs"], **own_code)


def sampler(data: Dataset) -> PairSampler:
    return training_sampler(data.groups, data.domains, data.split.train)


class Coder(Model):
    """A method that gives each input a code."""

    problem: PairProblem

    @abstractmethod
    def codes(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns the codes of those rows of the encoded inputs `x`."""

    def codes_in(
        self, weights: Weights, x: np.ndarray, rows: np.ndarray, domains: np.ndarray | None
    ) -> np.ndarray:
        """Works as `codes`, given the domain of each row of `x`. A method without offsets ignores those."""
        return self.codes(weights, x, rows)

    def correction(self, weights: Weights) -> Correction | None:
        """Returns the offsets of the domains, if the method fitted any."""
        return Correction.restored(weights[1]["correction"]) if "correction" in weights[1] else None

    def code_source(self, weights: Weights) -> str:
        """Returns what computes the code: a `network`, a `linear` map, or `both`."""
        return "linear"

    def decoded(self, weights: Weights, x: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the `reconstruction` of those rows and their `shared` part, where the method has them."""
        return {}

    def check(self, data: Dataset) -> None:
        (name,), (x,), train = data.inputs, data.values, data.split.train
        if all((block == x[train[:1]]).all() for block in blocks(x, train)):
            raise ValueError(f"All {len(train)} sample(s) of '{name}' are equal, so nothing can be learned.")

    def attributes(self, weights: Weights, trial: Trial) -> dict[str, Any]:
        """Returns the estimator's `threshold_`.

        It is the one that held-out pairs chose, if any. Otherwise it separates the distances within training
        pairs from those within shuffled pairs.
        """
        if "threshold" in (fitted := weights[1].get("read_out", weights[1])):
            return {"threshold_": float(fitted["threshold"])}
        data = trial.data
        count = self.problem.pairs
        pairs = drawn_pairs(sampler(data), trial.seed, count) if data.pairs is None else data.pairs.T
        mixed, _ = mixed_pairs(pairs, data.groups, trial.seed)
        rows, places = np.unique(mixed, return_inverse=True)
        first, second = self.codes(weights, data.values[0], rows)[places.reshape(2, -1)]
        distances = np.linalg.norm(first - second, axis=1)
        # The pairs of a few extreme rows would otherwise be one of the two clusters.
        usual = distances <= (2 * np.quantile(distances, 0.9) or np.inf)
        return {"threshold_": change_threshold(distances[usual])}
