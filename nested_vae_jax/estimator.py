"""NestedVAE as a scikit-learn transformer."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import sklearn
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from fit_jax.data.arrays import as_table, refuse_empty_rows, values_of
from fit_jax.data.dataset import Input, inputs_of
from fit_jax.data.forms import NamedMatrix, row_count
from fit_jax.data.layouts import saved_indexes
from fit_jax.data.names import aligned, column_names
from fit_jax.estimator import Estimator, all_or_nothing
from fit_jax.frames import Frames
from fit_jax.model import Trial
from nested_vae_jax.inputs import corrected, labels, matrices, registry, scales
from nested_vae_jax.inputs.registry import Registry
from nested_vae_jax.inputs.training import training_data
from nested_vae_jax.methods import FAMILY
from nested_vae_jax.models.coder import PairProblem
from nested_vae_jax.models.neural import NeuralCoder
from nested_vae_jax.pairs.components import SHARED_COMPONENTS, fit_components, projected, subsample
from nested_vae_jax.pairs.data import DomainData
from nested_vae_jax.pairs.finding import with_found_pairs
from nested_vae_jax.pairs.sampler import PairSampler, drawn_pairs, mixed_pairs
from nested_vae_jax.scores import audit
from sweep_jax.config import check_value
from sweep_jax.devices import Shard

_SCORED_PAIRS = 2000
_NEW_DOMAIN = "Call `add_domains` with its rows first, or leave `domains` out to use the most similar one."


class NestedVAE(Estimator):
    """Learns an embedding that keeps what paired inputs share, and drops the domain that they came from.

    The embedding is called the *code*. A *group* is a label that both members of a pair share, such as a
    cell type or a person. A *domain* is a nuisance that the code should forget, such as a batch or a camera.
    You can train from groups, from domains alone, from both, or from pairs that you already have. With
    domains, the default method also fits their offsets, which `correct` subtracts from your own columns.

    X holds vectors (N×D) or images (N×H×W, or N×H×W×C with 1 or 3 channels), as `uint8` or as floats of any
    scale. It may also be a sparse matrix, an AnnData object, or a DataFrame with categories, dates, text,
    image paths and empty cells.

    Args:
        method: What to train. `nested_vae_plus` is our improved version, and `nested_vae` is the published
            one. It may also be a baseline such as `beta_vae`, or `linear` or `pca`, which need no network.
        n_components: The width of the code. None uses the method's default (16 for `nested_vae_plus`).
        network: Your own encoder: a Flax Linen or NNX module that maps a batch of inputs to features. A Linen
            module must not use dropout or batch statistics, and an NNX module runs in evaluation mode.
        decoder: Your own decoder, under the same rules. It maps a batch of codes to arrays in the shape of
            the inputs, which for images are logits.
        hidden: The widths of the hidden layers in the networks for vectors. Those for images use the last.
        learning_rate: Adam's learning rate.
        batch_size: The number of pairs in a batch.
        epochs: The number of epochs. An epoch has as many pairs as X has rows, or each of your own pairs
            once. If the model finds the pairs itself, an epoch has at most 2,500.
        strength: How hard the domains are removed, from 0 to 4. Below 1 the code keeps more of each domain's
            own neighbourhoods, and only that share of the offsets is subtracted. Above 1 it mixes more.
        layer: The layer of an AnnData object to read, or an entry of its `obsm`. The default is its `X`.
        kind: The kind of input: `vector`, `counts`, `embedding`, `image` or `table`. By default, rows with
            several axes are images, whole numbers in an AnnData object are counts, which are log-normalised,
            and uncorrelated columns of falling variance are an embedding, which keeps its scales.
        kinds: A dictionary that overrides the inferred kind of a table's columns, such as
            `{"zip": "category"}`.
        unlabelled: The group label that marks a row as unlabelled, such as −1. None and NaN always do.
        settings: A dictionary of further hyperparameters, such as `{"plus_resolution": 2.0}`. The keys are
            the names of the model flags that `nested-vae --help` lists.
        shard: How several devices share the work. `runs` gives each device whole training runs. `batch` gives
            each device a part of every batch, which suits a large model.
        random_state: The seed of the initial weights and of the choice of pairs.
        verbose: Whether to show a progress bar.

    Attributes:
        column_kinds_ (dict): The kind that each column was read as, under the key `"X"`.
        history_ (dict): Each term of the loss for every epoch. It is empty if no network is used, and a
            loaded model does not have it.
        threshold_ (float): The distance between two codes beyond which `changed` is true.
        n_features_in_ (int): The length of the second axis of X: for a table, its number of columns.
        feature_names_in_ (np.ndarray): The names of the columns or genes, if X had names.

    Examples:
        >>> from sklearn.datasets import load_digits
        >>> from nested_vae_jax import NestedVAE
        >>> images, digit = load_digits().images, load_digits().target
        >>> model = NestedVAE(epochs=20, random_state=0).fit(images[::2], groups=digit[::2])
        >>> model.transform(images[1::2]).shape
        (898, 16)
        >>> model.score(images[1::2], digit[1::2]) > 0.8
        True
    """

    _family = FAMILY
    _setting_params = ("hidden", "learning_rate", "batch_size", "epochs", "strength")
    # A pipeline's `fit_transform` needs these two to agree.
    __metadata_request__fit: ClassVar = {"domains": True}
    __metadata_request__transform: ClassVar = {"domains": True}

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
        strength: float = 1.0,
        layer: str | None = None,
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
        self.strength = strength
        self.layer = layer
        self.kind = kind
        self.kinds = kinds
        self.unlabelled = unlabelled
        self.settings = settings
        self.shard = shard
        self.random_state = random_state
        self.verbose = verbose

    @property
    def code_source_(self) -> str:
        """What computes the code: the `network`, a `linear` map, or `both`."""
        check_is_fitted(self)
        return self._fitted.model.code_source(self._fitted.weights)

    @property
    def domains_(self) -> list[str]:
        """The names of the domains that the model knows. Those of several nuisances are joined by commas."""
        check_is_fitted(self)
        return registry.known_names(self._fitted)

    def fit(
        self,
        X: Any,
        y: Any = None,
        domains: Any = None,
        *,
        groups: Any = None,
        pairs: Any = None,
        keep: Any = None,
    ) -> Self:
        """Trains on pairs of rows that share a group and, if domains are given, differ in their domain.

        Rows without a group are paired with their mutual nearest neighbours in other domains, so `domains`
        alone is enough. If X is an AnnData object, groups and domains may be names of its `obs` columns.

        Args:
            X: The training inputs, with one row for each sample.
            y: The groups, as a pipeline passes them. It is ignored if `groups` or `pairs` is given.
            domains: The domain of each row, such as its batch. For several nuisances, give a column for each.
            groups: The group of each row. None, NaN or the value of `unlabelled` marks a row without one.
            pairs: Your own P pairs, as a P×2 array of row numbers, in place of groups and domains.
            keep: Numbers or categories whose effects must survive, such as age or treatment: a column, a
                DataFrame, or names of `obs` columns. If one is constant within each domain, only the domains
                that share it are corrected towards each other.

        Returns:
            The fitted estimator.

        Raises:
            FloatingPointError: If training diverges.
        """
        self._fit(X, y, domains, groups, pairs, keep)
        return self

    def fit_pairs(self, first: Any, second: Any) -> Self:
        """Trains on pairs that you already have, such as the same samples measured on two instruments.

        Args:
            first: The first member of each pair, as an array or a table.
            second: The second members, in the same shape and order. Named rows are matched by name.

        Returns:
            The fitted estimator.
        """
        both = matrices.stacked(first, second, self.layer)
        return self.fit(both, pairs=np.arange(both.shape[0]).reshape(2, -1).T)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        domains: Any = None,
        *,
        groups: Any = None,
        pairs: Any = None,
        keep: Any = None,
    ) -> np.ndarray:
        """Fits the model, and returns the codes of the same rows.

        Args:
            X: The training inputs.
            y: The groups, unless `groups` or `pairs` is given.
            domains: The domain of each row, as for `fit`.
            groups: The group of each row, as for `fit`.
            pairs: A P×2 array of row numbers, as for `fit`.
            keep: What must survive, as for `fit`.

        Returns:
            The result of `transform(X, domains=domains)`.
        """
        data = self._fit(X, y, domains, groups, pairs, keep)
        model, weights = self._fitted.model, self._fitted.weights
        return self._output(X, model.codes_in(weights, *data.values, data.split.train, data.domains))

    def transform(self, X: Any, *, domains: Any = None) -> np.ndarray:
        """Computes the code of each input. It needs no partner or group, and nothing that was kept.

        Args:
            X: N inputs, in the same form as the training data. Columns and genes are matched by name. Up to a
                fifth of the genes may be lacking.
            domains: The domain of each row, as for `fit`. By default it is inferred from the row, as one of
                those that the model knows. A model without offsets has no use for it.

        Returns:
            An array of shape N×`n_components`.

        Raises:
            ValueError: If a domain is new, or X is on another scale than the training rows.
        """
        x = self._checked(X)
        return self._output(X, self._apply("codes_in", x, self._known_domains(X, row_count(x), domains)))

    def correct(self, X: Any, *, domains: Any = None) -> Any:
        """Removes each domain's shift and scale from your own columns, and leaves the rest as it is.

        Args:
            X: The inputs, in the same form as the training data.
            domains: The domain of each row, as for `transform`.

        Returns:
            A copy of X in the same kind of container, with the same columns and units. Counts come back
            log-normalised. Empty cells, and columns that are not numbers or were not trained on, stay.

        Raises:
            ValueError: If the model was not fitted by `nested_vae_plus`, with domains, on rows of numbers.
        """
        x, names = self._checked(X), self._column_names
        found = corrected.corrected_values(self._fitted, x, self._known_domains(X, row_count(x), domains))
        whole = corrected.merged(matrices.table_of(X, self.layer), found, names, self._fitted)
        return corrected.like(X, whole, self.layer)

    def add_domains(self, X: Any, *, domains: Any, keep: Any = None) -> Self:
        """Maps new domains onto the known ones, which do not move.

        Args:
            X: Rows of the new domains. Any rows of known domains are ignored.
            domains: The domain of each row, as for `fit`.
            keep: The columns that `fit` kept, for these rows. Without them, the model keeps whatever part of
                a new domain's shift looks like their effect.

        Returns:
            A new estimator that also knows these domains. This one is unchanged.
        """
        count, new = row_count(x := self._checked(X)), copy.copy(self)
        named = labels.named_domains(labels.labels_of(X, "domains", domains), count)
        table = None if keep is None else labels.kept_table(labels.labels_of(X, "keep", keep), count)
        new._fitted = registry.extended(self._fitted, x, *named, table)
        return new

    def novelty(self, X: Any, *, domains: Any = None) -> np.ndarray:
        """Scores how unlike the training rows each row is, once its domain's effect is removed.

        Args:
            X: The inputs, in the same form as the training data.
            domains: The domain of each row, as for `transform`.

        Returns:
            N scores: each row's mean squared distance from the most similar training rows, in units of their
            variance. A typical training row scores about 1, and a row of a new kind scores more.
        """
        count = row_count(x := self._checked(X))
        correction, known = corrected.correction_of(self._fitted), self._known_domains(X, count, domains)
        return correction.novelty(self._fitted.encode({"X": x}).values[0], np.arange(count), known)

    def reconstruct(self, X: Any, shared: bool = False) -> np.ndarray:
        """Encodes and decodes each input, to show what the model keeps of it.

        Args:
            X: The inputs, in the same form as the training data.
            shared: Whether to decode from the shared code alone. By default the outer VAE's code is decoded.

        Returns:
            The reconstructions, in the shape and the range of values of the inputs.

        Raises:
            ValueError: If the method has no such decoder.
        """
        x, picture = self._checked(X), "shared" if shared else "reconstruction"
        if picture not in (decoded := self._apply("decoded", x)):
            raise ValueError(f"{self.method} has no decoder for the {picture} picture of an input.")
        return self._fitted.encodings[0].undo(decoded[picture], x)

    def distance(self, first: Any, second: Any) -> np.ndarray:
        """Measures how far apart two sets of inputs are in what the code keeps, row by row.

        Args:
            first: N inputs.
            second: N other inputs. Row i is compared with row i of `first`.

        Returns:
            The N Euclidean distances between their codes.
        """
        if row_count(first) == row_count(second):
            second = aligned(first, "second", second)
        first, second = (self._apply("codes", self._checked(x)) for x in (first, second))
        check_consistent_length(first, second)
        return np.linalg.norm(first - second, axis=1)

    def changed(self, first: Any, second: Any) -> np.ndarray:
        """Decides, row by row, whether two inputs belong to different groups.

        Args:
            first: N inputs.
            second: N other inputs. Row i is compared with row i of `first`.

        Returns:
            N booleans, which are true where the `distance` is greater than `threshold_`.
        """
        return self.distance(first, second) > self.threshold_

    def score(self, X: Any, y: Any) -> float:
        """Scores how well `changed` tells pairs of the same group from pairs of different groups.

        Args:
            X: The inputs from which the pairs are drawn.
            y: The group of each row.

        Returns:
            The balanced accuracy of `changed`, for which chance is 0.5.
        """
        codes = self._apply("codes", self._checked(X))
        group = labels.group_numbers("y", labels.labels_of(X, "y", y), len(codes), self.unlabelled)
        codes, group = codes[group >= 0], group[group >= 0]
        pairs = drawn_pairs(PairSampler(group), 0, _SCORED_PAIRS)
        rows, changed = mixed_pairs(pairs, group, 0)
        right = (np.linalg.norm(codes[rows[0]] - codes[rows[1]], axis=1) > self.threshold_) == changed
        return float(pd.Series(right).groupby(changed).mean().mean())

    def audit(self, X: Any, groups: Any = None, domains: Any = None) -> pd.DataFrame:
        """Measures how much the code keeps of the groups, and how much of the domains.

        Args:
            X: The inputs, preferably rows that the model was not trained on. At most 5,000 are sampled.
            groups: The group of each row, or for AnnData the name of an `obs` column.
            domains: The domain of each row, likewise. Give `groups`, `domains` or both.

        Returns:
            A DataFrame with one row for each score. Its columns are the scores of the `code`, of as many
            principal components of the training rows (`pca`), and of `chance`.

            - `group_accuracy`: the balanced accuracy of a cross-validated random forest that predicts the
              group. It is left out if no group has five rows. Higher is better.
            - `verification_auc`: how well the distance between two rows tells whether they share a group.
            - `retrieval_accuracy`: how often a row's nearest neighbour is of the same group.
            - `domain_accuracy`: as `group_accuracy`, for the domain. Closer to chance is better.
            - `mixing`: the fraction of a row's ten nearest neighbours that come from other domains, divided
              by the fraction expected by chance. 1 is ideal, and 0 means that the domains lie apart.
            - `neighbours_kept`: the fraction of a row's 15 nearest neighbours within its own domain, in 30
              principal components, that stay so. It needs no groups, and falls if the code over-corrects.
        """
        if groups is None and domains is None:
            raise ValueError("Give `groups`, `domains` or both, for the audit to look for.")
        count, (model, weights) = row_count(x := self._checked(X)), (self._fitted.model, self._fitted.weights)
        rows, known, (encoded,) = (
            subsample(np.arange(count), audit.MAX_ROWS),
            None,
            self._fitted.encode({"X": x}).values,
        )
        if domains is not None:
            numbers, names = labels.named_domains(labels.labels_of(X, "domains", domains), count)
            known, domains = Registry.of(self._fitted).numbers(numbers, names), numbers[rows]
        codes = model.codes_in(weights, encoded, rows, known)
        components = weights[1].get("input_components") or weights[1].get("correction", {}).get("components")
        # A command's model or an older one may lack them, and then the audited rows stand in.
        components = components or fit_components(encoded, rows, max(codes.shape[1], SHARED_COMPONENTS))
        groups = None if groups is None else self._groups(X, count, groups)[rows]
        return audit.audited(codes, projected(components, encoded, rows), groups, domains)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Returns the names of the columns of `transform`.

        Args:
            input_features: Ignored. It is accepted for compatibility with scikit-learn.

        Returns:
            The array of names `code_0`, `code_1` and so on.
        """
        check_is_fitted(self)
        fitted = self._fitted
        width = fitted.model.codes(fitted.weights, fitted.encodings[0].blank(), np.arange(1)).shape[1]
        return np.array([f"code_{index}" for index in range(width)], object)

    @classmethod
    def load(cls, path: str | Path, *, network: Any = None, decoder: Any = None) -> Self:
        """Loads a fitted model. The file holds no code to run, and no pickle.

        Args:
            path: A file that `save` wrote, or one from the `models/` of a run folder.
            network: Your own encoder, if the model was fitted with one.
            decoder: Your own decoder, if the model was fitted with one.

        Returns:
            The fitted estimator.
        """
        estimator = cls._load(path, network=network, decoder=decoder)
        (layout,) = estimator._fitted.layouts.values()
        if "columns" in layout and not layout.keys() & {"image", "audio"}:
            estimator.feature_names_in_ = np.array(layout["columns"], object)
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        return tags

    def _plain_params(self) -> dict[str, Any]:
        return {"network": None, "decoder": None}

    @property
    def _column_names(self) -> list[str]:
        return list(next(iter(self._fitted.layouts.values())).get("columns", ()))

    def _groups(self, X: Any, count: int, groups: Any) -> np.ndarray:
        """Converts the groups to integers. An unlabelled row gets −1."""
        groups = labels.labels_of(X, "groups", groups)
        labels.refuse_continuous(groups, "To keep their effect, give them as `keep` and not as groups or y.")
        return labels.group_numbers("groups", groups, count, self.unlabelled)

    def _known_domains(self, X: Any, count: int, domains: Any) -> np.ndarray | None:
        if domains is None:
            return None
        named = labels.named_domains(labels.labels_of(X, "domains", domains), count)
        return registry.known_domains(self._fitted, *named, _NEW_DOMAIN)

    @all_or_nothing
    def _fit(self, X: Any, y: Any, domains: Any, groups: Any, pairs: Any, keep: Any) -> DomainData:
        """Fits the model, and returns the encoded data."""
        groups = y if groups is None and pairs is None else groups
        changed = self._changed_settings()
        check_value("n_components", self.n_components, int | None, "[1, 256]")
        widths = ("latent", "shared_latent", "plus_latent", "linear_latent") if self.n_components else ()
        config = {"epochs": int(self.epochs)} | dict.fromkeys(widths, self.n_components) | changed
        given = self._input(X)
        groups = None if groups is None else self._groups(X, row_count(given.values), groups)
        data, recorded = training_data(X, given, groups, domains, pairs, keep)
        data = cast(DomainData, data.encoded())
        data = with_found_pairs(data) if data.groups.min() < 0 else data
        own_code = {"network": self._linen(self.network), "decoder": self._linen(self.decoder)}
        model = FAMILY.create(self.method, config, PairProblem.of(data, **own_code))
        used = {"network", *model.modules()} if isinstance(model, NeuralCoder) else ()
        idle = [name for name, module in own_code.items() if module is not None and name not in used]
        idle += ["keep"] if keep is not None and self.method != "nested_vae_plus" else []
        self._fit_best([Trial(self.method, self._seed(), model, data)], changed, idle)
        (params, state), (x,) = self._fitted.weights, data.values
        codes = self._fitted.model.codes(self._fitted.weights, x, subsample(data.split.train, _SCORED_PAIRS))
        if "correction" not in state:  # The audit compares the code with these.
            width = max(codes.shape[1], SHARED_COMPONENTS)
            state = state | {"input_components": fit_components(x, data.split.train, width)}
        self._fitted = replace(self._fitted, weights=(params, state), notes=recorded.notes())
        if codes.std(axis=0).max() < 0.01:
            warnings.warn(
                "The code collapsed: it hardly depends on the input. Check the pairs.", stacklevel=4
            )
        return data

    def _input(self, X: Any) -> Input:
        """Validates the training rows, and returns them with their kind."""
        table = matrices.table_of(X, self.layer)
        unused = saved_indexes(table)
        names = [name for name in column_names(table) if name not in unused]
        x, layouts = self._values(table, names, reset=True), {"X": {"columns": names}} if names else {}
        declared = dict(self.kinds or {}) | ({"X": self.kind} if self.kind else {})
        (given,) = inputs_of({"X": x}, declared, "image", layouts).values()
        return given if declared else scales.with_inferred_kind(given, isinstance(table, NamedMatrix))

    def _output(self, X: Any, codes: np.ndarray) -> Any:
        """For pandas output, scikit-learn keeps an index that the codes have, and names their columns."""
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        if matrices.is_anndata(X) and (output or sklearn.get_config()["transform_output"]) == "pandas":
            return pd.DataFrame(codes, X.obs_names, dtype=float)
        return codes.astype(float)

    def _apply(self, name: str, x: Any, *more: Any) -> Any:
        (encoded,) = self._fitted.encode({"X": x}).values
        return getattr(self._fitted.model, name)(
            self._fitted.weights, encoded, np.arange(row_count(x)), *more
        )

    def _checked(self, X: Any) -> Any:
        """Validates new rows and returns their values. Named columns are matched by name."""
        check_is_fitted(self)
        x = self._values(matrices.table_of(X, self.layer), self._column_names, reset=False)
        registry.check_scale(self._fitted, x)
        return x

    def _values(self, table: Any, names: Sequence[str], reset: bool) -> Any:
        if isinstance(table, Frames):
            raise ValueError("NestedVAE takes vectors, tables and images, not sequences.")
        by_name = bool(names and column_names(table))
        x = values_of("X", matrices.with_genes(table, names))
        x = as_table(x) if x.ndim < 2 else x
        if reset or (x.ndim == 2 and not by_name):
            validate_data(self, x, reset=reset, skip_check_array=True)
        if reset and names:
            self.feature_names_in_ = np.array(names, object)
        refuse_empty_rows(x)
        return x
