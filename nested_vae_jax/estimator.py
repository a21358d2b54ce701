"""NestedVAE as a scikit-learn transformer."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from nested_vae_jax.config import Config
from nested_vae_jax.fitted import Fitted
from nested_vae_jax.methods import MODELS
from nested_vae_jax.metrics import change_threshold
from nested_vae_jax.model import Problem
from nested_vae_jax.pairs import PairSampler, mixed_pairs
from nested_vae_jax.scaling import Scaling
from sweep_jax import Method, Run, Sweep, shuffled_batches
from sweep_jax.config import check_value, checked
from sweep_jax.devices import Shard

_SCORED_PAIRS = 2000


def _builder(method: str, config: Config, problem: Problem) -> Callable[[], Method]:
    return lambda: MODELS[method](config, problem).method()


# One function for equal models, so that the folds of a cross-validation share a compilation.
_shared_builder = functools.lru_cache(8)(_builder)


def _numbered(name: str, labels: Any, x: np.ndarray) -> np.ndarray:
    labels = np.asarray(labels, object)  # Or a NaN in a list of names would become the name "nan".
    if labels.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} needs one label for each row, not an array of shape {labels.shape}.")
    numbers = pd.factorize(column_or_1d(labels), sort=True)[0]
    check_consistent_length(x, numbers)
    if (numbers < 0).any():
        raise ValueError(f"{name} has a missing label (NaN) in row {numbers.argmin()}.")
    return numbers.astype(np.int32)


def _linked(pairs: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Checked P×2 pairs, and the groups that they link the rows into."""
    pairs = np.asarray(pairs)
    if (
        pairs.shape[1:] != (2,)
        or pairs.dtype.kind not in "iu"
        or not len(pairs)
        or not 0 <= pairs.min() <= pairs.max() < count
    ):
        raise ValueError(f"pairs must be P×2 row numbers of X, from 0 to {count - 1}.")
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return pairs, sparse.csgraph.connected_components(links, directed=False)[1]


class NestedVAE(TransformerMixin, BaseEstimator):
    """Learns what the inputs of a pair share, and forgets the domain that they came from.

    X holds vectors (N×D) or images (N×H×W, or with 1 or 3 channels last), as `uint8` or floats of any scale.

    Args:
        method: `nested_vae_plus` (our recipe), `nested_vae` (as published), or a rival's name.
        n_components: The width of the code. None is the method's own.
        network: A Flax module from a batch of inputs to features, in place of our encoder. It may hold only
            parameters: no dropout and no batch statistics.
        decoder: Likewise, from a batch of codes to values shaped like the inputs; logits for images.
        hidden: The hidden widths of our networks for vectors. Those for images use the last.
        learning_rate: Adam's.
        batch_size: Pairs in a batch.
        epochs: An epoch has as many pairs as X has rows, or each of the `pairs` once.
        settings: Other settings by the names of the binary's flags, such as `plus_resolution`.
        shard: `batch` gives each device a share of every batch, which suits a large model.
        random_state: Decides the initial weights and the pairs.
        verbose: Shows a progress bar.

    Attributes:
        history_: Each term of the loss, by epoch.
        threshold_: The distance between codes beyond which `changed` is true.
    """

    def __init__(
        self,
        method: str = "nested_vae_plus",
        *,
        n_components: int | None = None,
        network: Any = None,
        decoder: Any = None,
        hidden: Sequence[int] = (256, 128),
        learning_rate: float = 8e-4,
        batch_size: int = 64,
        epochs: int = 100,
        settings: Mapping[str, Any] | None = None,
        shard: Shard = "runs",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.n_components = n_components
        self.network = network
        self.decoder = decoder
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.epochs = epochs
        self.settings = settings
        self.shard = shard
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, groups: Any = None, domains: Any = None, *, pairs: Any = None) -> Self:
        """Trains on pairs that share one of the `groups` and, if given, differ in `domains`; or on `pairs`.

        `groups` and `domains` have a label for each row, and `pairs` is P×2 row numbers. Raises
        `FloatingPointError` if training diverges.
        """
        config, x = self._config(), self._checked(X, reset=True)
        if (groups is None) == (pairs is None) or (pairs is not None and domains is not None):
            raise ValueError(
                "Give `groups` (and `domains`), or else `pairs`."
                + " In a pipeline this requires y to be passed, but the target y is None."
                * (groups is None and pairs is None)
            )
        scaling, seed = Scaling.fit(x), int(check_random_state(self.random_state).randint(2**31))
        if pairs is None:
            group = _numbered("groups", groups, x)
            sampler = PairSampler(group, None if domains is None else _numbered("domains", domains, x))
            batches = sampler.batches(self.batch_size, seed)
        else:
            pairs, group = _linked(pairs, len(x))
            order = shuffled_batches(np.arange(len(pairs)), self.batch_size, seed)
            batches = lambda epoch: pairs[order(epoch)].swapaxes(1, 2)  # noqa: E731
        if pairs is None and not group.any():
            raise ValueError("groups has only one class, so its pairs share nothing that others lack.")
        first = np.asarray(batches(0))
        counts = int(group.max()) + 1, self.epochs * len(first)
        problem = Problem(tuple(scaling.shape), scaling.likelihood, *counts, self.network, self.decoder)
        builder = _shared_builder if self.network is None and self.decoder is None else _builder
        build, data = builder(self.method, config, problem), {"x": scaling.apply(x), "group": group}
        sweep = Sweep(build, data, epochs=self.epochs, precision=config.precision, shard=self.shard)
        (result,) = sweep.train(
            [Run(self.method, seed, batches)], progress=self.method if self.verbose else None
        )
        if result.failure:
            raise FloatingPointError(f"Training failed: {result.failure}. Try a lower learning_rate.")
        self._fitted, self.history_ = (
            Fitted(self.method, config, problem, scaling, (result.params, result.state)),
            result.history,
        )
        codes = self._fitted.transform(x)
        if codes.std(axis=0).max() < 0.01:
            warnings.warn(
                "The code collapsed: it hardly depends on the input. Check the pairs.", stacklevel=2
            )
        rows = mixed_pairs(np.hstack(list(first)), group, seed)[0]
        self.threshold_ = change_threshold(np.linalg.norm(codes[rows[0]] - codes[rows[1]], axis=1))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The code of each input on its own, N×`n_components`."""
        x = self._checked(X)
        return self._fitted.transform(x).astype(float)

    def reconstruct(self, X: Any, shared: bool = False) -> np.ndarray:
        """Each input through the outer VAE, in its own shape and range. With `shared`, from its code."""
        x = self._checked(X)
        return self._fitted.decode(x, "shared" if shared else "reconstruction")

    def distance(self, first: Any, second: Any) -> np.ndarray:
        """Between the codes of two batches of inputs, row by row."""
        first, second = (self._fitted.transform(x) for x in (self._checked(first), self._checked(second)))
        check_consistent_length(first, second)
        return np.linalg.norm(first - second, axis=1)

    def changed(self, first: Any, second: Any) -> np.ndarray:
        """Whether two inputs differ in what pairs share, row by row: a `distance` beyond `threshold_`."""
        return self.distance(first, second) > self.threshold_

    def score(self, X: Any, y: Any) -> float:
        """The accuracy of `changed` on pairs from X, of which half share a group of `y`. Chance is 0.5."""
        x = self._checked(X)
        group, codes = _numbered("y", y, x), self._fitted.transform(x)
        rows, changed = mixed_pairs(
            np.asarray(PairSampler(group).sample(jax.random.key(0), _SCORED_PAIRS)), group, 0
        )
        right = (np.linalg.norm(codes[rows[0]] - codes[rows[1]], axis=1) > self.threshold_) == changed
        return float(pd.Series(right).groupby(changed).mean().mean())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        scaling = self._fitted.scaling
        width = self._fitted.transform(np.zeros((1, *scaling.shape)) + scaling.offset).shape[1]
        return np.array([f"code_{index}" for index in range(width)], object)

    def save(self, path: str | Path) -> None:
        """Writes one file with the weights and the preprocessing."""
        check_is_fitted(self)
        params = self.get_params(deep=False) | {"network": None, "decoder": None}
        params["random_state"] = self.random_state if np.isscalar(self.random_state) else None
        names = "n_features_in_", "feature_names_in_", "threshold_"
        seen = {name: getattr(self, name) for name in names if hasattr(self, name)}
        replace(self._fitted, notes={**self._fitted.notes, "params": params, "seen": seen}).save(path)

    @classmethod
    def load(cls, path: str | Path, *, network: Any = None, decoder: Any = None) -> Self:
        """Reads a file from `save`, or from a run folder's `models/`. It runs no code from the file.

        So a model that was fitted with a `network` or `decoder` of your own needs that again.
        """
        fitted = Fitted.load(path, network, decoder)
        own = {"network": network, "decoder": decoder, "hidden": fitted.config.hidden}
        estimator = cls(**fitted.notes.get("params", {"method": fitted.method}) | own)
        estimator._fitted = fitted
        for name, value in fitted.notes["seen"].items():
            setattr(estimator, name, np.array(value, object) if isinstance(value, list) else value)
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        return tags

    def _config(self) -> Config:
        check_value("method", self.method, Literal[tuple(MODELS)])  # type: ignore[misc]
        check_value("n_components", self.n_components, int | None, "[1, 256]")
        check_value("batch_size", self.batch_size, int, "[2, 65536]")
        check_value("epochs", self.epochs, int)
        own = {"hidden": tuple(np.ravel(self.hidden).tolist()), "learning_rate": self.learning_rate}
        if self.n_components:
            own |= dict.fromkeys(("latent", "shared_latent", "plus_latent"), self.n_components)
        return checked(Config, **own | dict(self.settings or {}))

    def _checked(self, X: Any, reset: bool = False) -> np.ndarray:
        """A DataFrame's columns are matched by name."""
        if not reset:
            check_is_fitted(self)
            if set(names := list(getattr(self, "feature_names_in_", [None]))) <= set(
                getattr(X, "columns", ())
            ):
                X = X[names]
        x = check_array(X, allow_nd=True, input_name="X")
        if x.ndim == 2 or reset:
            validate_data(self, X if hasattr(X, "columns") else x, reset=reset, skip_check_array=True)
        return x
