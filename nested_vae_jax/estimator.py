"""NestedVAE as a scikit-learn transformer."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from fit_jax.data.arrays import as_table, refuse_empty_rows, values_of
from fit_jax.data.dataset import Dataset, inputs_of
from fit_jax.data.forms import as_pandas, row_count
from fit_jax.data.layouts import saved_indexes
from fit_jax.data.review import warn_of_suspects
from fit_jax.data.splits import Split
from fit_jax.estimator import Estimator
from fit_jax.frames import Frames
from fit_jax.model import Trial
from nested_vae_jax import audit, inputs
from nested_vae_jax.baselines.pca import PrincipalComponents
from nested_vae_jax.coder import Problem
from nested_vae_jax.components import some
from nested_vae_jax.methods import FAMILY
from nested_vae_jax.model import Network
from nested_vae_jax.neighbours import with_found_pairs
from nested_vae_jax.pairs import PairSampler, drawn_pairs, mixed_pairs
from sweep_jax.config import check_value
from sweep_jax.devices import Shard

_SCORED_PAIRS = 2000


class NestedVAE(Estimator):
    """Learns what the inputs of a pair share, and forgets the domain that they came from.

    X holds vectors (N×D) or images (N×H×W, or with 1 or 3 channels last), as `uint8` or floats of any scale.
    It may also be a sparse matrix, an AnnData object, or a DataFrame with categories, dates, text, image
    paths and empty cells.

    Args:
        method: `nested_vae_plus` (our recipe), `nested_vae` (as published), a baseline's name, or one of
            the closed-form controls `linear` and `pca`.
        n_components: The width of the code. None is the method's own.
        network: A Flax Linen or NNX module from a batch of inputs to features, in place of our encoder. A
            Linen one may have no dropout and no batch statistics, and an NNX one runs in evaluation mode.
        decoder: Likewise, from a batch of codes to values shaped like the inputs; logits for images.
        hidden: The hidden widths of our networks for vectors. Those for images use the last.
        learning_rate: Adam's learning rate.
        batch_size: The number of pairs in a batch.
        epochs: An epoch has as many pairs as X has rows, or each of the `pairs` once. If the pairs are
            found and not given, it has 2,500 at most.
        kind: The kind of input, `vector`, `image` or `table`. By default, rows with several axes are images.
        kinds: The kind of each column that is not as inferred, such as `category` or `text:ENCODER`.
        unlabelled: The group that marks a row without a label, such as −1. None and NaN always do.
        settings: Other settings by the names of the binary's flags, such as `plus_resolution`.
        shard: `batch` gives each device a share of every batch, which suits a large model.
        random_state: Decides the initial weights and the pairs.
        verbose: Shows a progress bar.

    Attributes:
        column_kinds_: Each column's kind, under the input's name, `X`.
        history_: Each term of the loss, by epoch.
        threshold_: The distance between codes beyond which `changed` is true.
    """

    _family = FAMILY
    _setting_params = ("hidden", "learning_rate", "batch_size", "epochs")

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
        kind: str | None = None,
        kinds: Mapping[str, str] | None = None,
        unlabelled: Any = None,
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
        self.kind = kind
        self.kinds = kinds
        self.unlabelled = unlabelled
        self.settings = settings
        self.shard = shard
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any = None, domains: Any = None, *, groups: Any = None, pairs: Any = None
    ) -> Self:
        """Trains on pairs that share a group and, if domains are given, differ in their domain.

        Rows without a group are paired with their mutual nearest neighbours in other domains, so `domains`
        alone is enough. For an AnnData object, groups and domains may be names of `obs` columns.

        Args:
            X: The inputs.
            y: The groups, unless `groups` or `pairs` is given. Then it is ignored.
            domains: A label for each row, such as its batch; or a column of labels for each nuisance.
            groups: A label for each row, which may be missing.
            pairs: P×2 row numbers to train on, in place of groups and domains.

        Raises:
            FloatingPointError: If training diverges.
        """
        groups = y if groups is None and pairs is None else groups
        changed = self._changed_settings()
        check_value("n_components", self.n_components, int | None, "[1, 256]")
        widths = ("latent", "shared_latent", "plus_latent", "linear_latent") if self.n_components else ()
        config = {"epochs": int(self.epochs)} | dict.fromkeys(widths, self.n_components) | changed
        data = self._dataset(X, groups, domains, pairs).encoded()
        data = with_found_pairs(data) if data.groups.min() < 0 else data
        own_code = {"network": self._linen(self.network), "decoder": self._linen(self.decoder)}
        model = FAMILY.create(self.method, config, Problem.of(data, **own_code))
        used = {"network", *model.modules()} if isinstance(model, Network) else ()
        idle = [name for name, module in own_code.items() if module is not None and name not in used]
        self._fit_best([Trial(self.method, self._seed(), model, data)], changed, idle)
        if self._fitted.model.codes(self._fitted.weights, *data.values, data.split.train).std(0).max() < 0.01:
            warnings.warn(
                "The code collapsed: it hardly depends on the input. Check the pairs.", stacklevel=2
            )
        return self

    def fit_pairs(self, first: Any, second: Any) -> Self:
        """Trains on two aligned arrays or tables: row i of `first` and row i of `second` are a pair."""
        both = inputs.stacked(first, second)
        return self.fit(both, pairs=np.arange(both.shape[0]).reshape(2, -1).T)

    def fit_transform(
        self, X: Any, y: Any = None, domains: Any = None, *, groups: Any = None, pairs: Any = None
    ) -> np.ndarray:
        """Fits the model as `fit` does, and returns the codes of the same rows."""
        return self.fit(X, y, domains, groups=groups, pairs=pairs).transform(X)

    def transform(self, X: Any) -> np.ndarray:
        """Returns the code of each input on its own, N×`n_components`."""
        return self._apply("codes", self._checked(X)).astype(float)

    def reconstruct(self, X: Any, shared: bool = False) -> np.ndarray:
        """Returns each input through the outer VAE, in its shape and range; with `shared`, from its code."""
        x, picture = self._checked(X), "shared" if shared else "reconstruction"
        if picture not in (decoded := self._apply("decoded", x)):
            raise ValueError(f"{self.method} has no decoder for the {picture} picture of an input.")
        return self._fitted.encodings[0].undo(decoded[picture], x)

    def distance(self, first: Any, second: Any) -> np.ndarray:
        """Returns the distance between the codes of two batches of inputs, row by row."""
        first, second = (self._apply("codes", self._checked(x)) for x in (first, second))
        check_consistent_length(first, second)
        return np.linalg.norm(first - second, axis=1)

    def changed(self, first: Any, second: Any) -> np.ndarray:
        """Returns whether two inputs differ in what pairs share: a `distance` beyond `threshold_`."""
        return self.distance(first, second) > self.threshold_

    def score(self, X: Any, y: Any) -> float:
        """Returns the accuracy of `changed` on pairs from X, of which half share a group of `y`."""
        codes = self._apply("codes", self._checked(X))
        group = inputs.group_numbers("y", inputs.labels_of(X, "y", y), len(codes), self.unlabelled)
        codes, group = codes[group >= 0], group[group >= 0]
        pairs = drawn_pairs(PairSampler(group), 0, _SCORED_PAIRS)
        rows, changed = mixed_pairs(pairs, group, 0)
        right = (np.linalg.norm(codes[rows[0]] - codes[rows[1]], axis=1) > self.threshold_) == changed
        return float(pd.Series(right).groupby(changed).mean().mean())

    def audit(self, X: Any, groups: Any = None, domains: Any = None) -> pd.DataFrame:
        """Tells what the code keeps of the groups and of the domains. Give it rows that it has not seen.

        Returns:
            A row for each score. The columns are the `code`, as many principal components of the same rows
            (`pca`), and `chance`. It samples 5,000 rows at most.

            - `group_accuracy`, `domain_accuracy`: a cross-validated random forest's balanced accuracy. The
              first is left out if no group has five rows.
            - `verification_auc`: how well the distance between two rows tells whether they share a group.
            - `retrieval_accuracy`: how often a row's nearest neighbour shares its group.
            - `mixing`: the share of a row's neighbours that are from other domains, over that by chance.
        """
        if groups is None and domains is None:
            raise ValueError("Give `groups`, `domains` or both, for the audit to look for.")
        x = self._checked(X)
        groups, domains = self._numbers(X, row_count(x), groups, domains)
        data, rows = self._fitted.encode({"X": x}), some(np.arange(row_count(x)), audit.MOST_ROWS)
        model, (encoded,) = self._fitted.model, data.values
        codes = {"code": model.codes(self._fitted.weights, encoded, rows)}
        pca = PrincipalComponents("pca", {"latent": codes["code"].shape[1]}, model.problem)
        weights = pca.fit(Trial("pca", 0, pca, replace(data, split=Split(rows))), ())
        codes["pca"] = pca.codes(weights, encoded, rows)
        return audit.audited(codes, *(None if each is None else each[rows] for each in (groups, domains)))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        fitted = self._fitted
        width = fitted.model.codes(fitted.weights, fitted.encodings[0].blank(), np.arange(1)).shape[1]
        return np.array([f"code_{index}" for index in range(width)], object)

    @classmethod
    def load(cls, path: str | Path, *, network: Any = None, decoder: Any = None) -> Self:
        """Reads a file from `save`, or from a run folder's `models/`. It runs no code from the file.

        So a model that was fitted with a `network` or `decoder` of your own needs that again.
        """
        estimator = cls._load(path, network=network, decoder=decoder)
        (layout,) = estimator._fitted.layouts.values()
        if "columns" in layout and "image" not in layout:
            estimator.feature_names_in_ = np.array(layout["columns"], object)
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        return tags

    def _plain_params(self) -> dict[str, Any]:
        return {"network": None, "decoder": None}

    def _numbers(self, X: Any, count: int, groups: Any, domains: Any) -> tuple[Any, Any]:
        """Returns the numbers of those that are given. An unlabelled row has the group −1."""
        if groups is not None:
            groups = inputs.group_numbers(
                "groups", inputs.labels_of(X, "groups", groups), count, self.unlabelled
            )
        if domains is not None:
            domains = inputs.domain_numbers(inputs.labels_of(X, "domains", domains), count)
        return groups, domains

    def _dataset(self, X: Any, groups: Any, domains: Any, pairs: Any) -> Dataset:
        x = self._checked(X, reset=True)
        if (groups is None and domains is None) == (pairs is None):
            message = "Give `groups`, `domains` or both, or else `pairs`."
            if pairs is None:
                message += " In a pipeline this requires y to be passed, but the target y is None."
            raise ValueError(message)
        rows = np.arange(row_count(x))
        groups, domains = self._numbers(X, len(rows), groups, domains)
        if pairs is not None:
            pairs, groups = inputs.linked(pairs, len(rows))
        elif groups is None:
            groups = np.full(len(rows), -1, np.int32)
        elif groups.max() < 1 and (domains is None or groups.min() == 0):
            raise ValueError("groups has only one class, so its pairs share nothing that others lack.")
        declared = dict(self.kinds or {}) | ({"X": self.kind} if self.kind else {})
        names = getattr(self, "feature_names_in_", None)
        layouts = {} if names is None else {"X": {"columns": list(names)}}
        data = Dataset(
            inputs_of({"X": x}, declared, "image", layouts), Split(rows), None, groups, domains, pairs
        )
        warn_of_suspects(data)
        return data

    def _apply(self, name: str, x: Any) -> Any:
        (encoded,) = self._fitted.encode({"X": x}).values
        return getattr(self._fitted.model, name)(self._fitted.weights, encoded, np.arange(row_count(x)))

    def _cells(self, X: Any, reset: bool) -> Any:
        if reset:
            self.feature_names_in_, self.n_features_in_ = np.array(X.var_names, object), X.shape[1]
        else:
            check_is_fitted(self)
        refuse_empty_rows(x := values_of("X", inputs.matrix_of(X, getattr(self, "feature_names_in_", None))))
        return x

    def _checked(self, X: Any, reset: bool = False) -> Any:
        """The columns of a DataFrame or an AnnData object are matched by name."""
        if inputs.is_anndata(X):
            return self._cells(X, reset)
        if isinstance(X := as_pandas(X), Frames):
            raise ValueError("NestedVAE takes vectors, tables and images, not sequences.")
        if not reset:
            check_is_fitted(self)
            names = list(getattr(self, "feature_names_in_", [None]))
            X = X[names] if set(names) <= set(getattr(X, "columns", ())) else X
        elif unused := saved_indexes(X):
            X = X.drop(columns=unused)
        x = values_of("X", X)
        x = as_table(x) if x.ndim < 2 else x
        if x.ndim == 2 or reset:
            validate_data(self, x, reset=reset, skip_check_array=True)
        refuse_empty_rows(x)
        return x
