"""A fitted model of the domains, and what it computes for new rows. Each row is treated on its own."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from fit_jax.model import Tree
from nested_vae_jax.domains import kernels
from nested_vae_jax.domains.kernels import (
    Clusters,
    CodeOffsets,
    ColumnOffsets,
    Profiles,
    by_domain,
    in_blocks,
    of_domain,
)
from nested_vae_jax.pairs.components import projected


class Signatures(NamedTuple):
    """A linear discriminant of the domains, in principal components.

    Attributes:
        precision: The inverse of the covariance within domains (P×P).
        means: Each domain's mean (D×P).
        log_priors: What is added to each domain's log likelihood (D).
    """

    precision: np.ndarray
    means: np.ndarray
    log_priors: np.ndarray

    def likeliest(self, z: np.ndarray) -> np.ndarray:
        weights = self.precision @ self.means.T
        return np.argmax(z @ weights - np.sum(self.means.T * weights, axis=0) / 2 + self.log_priors, axis=1)


class Correction(NamedTuple):
    """Matches rows in a linear shared code, and subtracts their domain's offsets.

    The methods take the encoded inputs `x`, the `rows` of them to use, and `domains`, which has an entry for
    every row of `x`. The domain of a row is inferred if its entry is not one of the known `numbers`.

    Attributes:
        components: The `mean` and the `axes` of the principal components.
        slope: The map from those to the shared code (P×W).
        decoder: The map back, whose last row is a constant ((W+1)×P).
        numbers: Each domain's number in the data, in rising order (D).
        strata: Each domain's stratum (D).
        share: How much of the offsets is subtracted, from 0 to 1.
    """

    components: Tree
    slope: np.ndarray
    decoder: np.ndarray
    clusters: Clusters
    numbers: np.ndarray
    strata: np.ndarray
    share: np.ndarray
    code: CodeOffsets
    columns: ColumnOffsets
    profiles: Profiles
    signatures: Signatures

    def stored(self) -> Tree:
        """Returns nested dictionaries of arrays, as a model's weights hold them."""
        tree = {
            name: part._asdict() if hasattr(part, "_asdict") else part
            for name, part in self._asdict().items()
        }
        return jax.tree.map(lambda leaf: np.float32(leaf) if leaf.dtype.kind == "f" else leaf, tree)

    @classmethod
    def restored(cls, tree: Tree) -> Self:
        parts = {
            "clusters": Clusters,
            "code": CodeOffsets,
            "columns": ColumnOffsets,
            "profiles": Profiles,
            "signatures": Signatures,
        }
        return cls(**tree | {name: kind(**tree[name]) for name, kind in parts.items()})

    def codes(self, x: Any, rows: np.ndarray, domains: np.ndarray | None = None) -> np.ndarray:
        """Returns the shared codes without the offsets."""
        codes = (z := projected(self.components, x, rows)) @ self.slope
        for domain, places in by_domain(self._places(z, rows, domains), len(self.clusters.centres)):
            moved = in_blocks(
                kernels.corrected_codes, [codes[places]], self.clusters, of_domain(self.code, domain)
            )
            codes[places] += self.share * (moved - codes[places])
        return codes.astype(np.float32)

    def effects(self, x: Any, rows: np.ndarray, domains: np.ndarray | None = None) -> np.ndarray:
        """Returns what the domains added to the encoded values, in their shape."""
        found = np.empty((len(rows), len(self.profiles.pooled)), np.float32)
        for places, effect in self._applied(kernels.domain_effect, self.clusters.widened(), x, rows, domains):
            found[places] = self.share * effect
        return found.reshape(len(rows), *x.shape[1:])

    def novelty(self, x: Any, rows: np.ndarray, domains: np.ndarray | None = None) -> np.ndarray:
        """Returns how unlike the training rows each row is. A typical one of those scores about 1."""
        found = np.empty(len(rows))
        for places, scores in self._applied(kernels.surprise, self.clusters, x, rows, domains):
            found[places] = scores
        return found

    def decoded(self, x: Any, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the rows as their principal components describe them, and as their codes do."""
        shared = self.codes(x, rows) @ self.decoder[:-1] + self.decoder[-1]
        parts = {"reconstruction": projected(self.components, x, rows), "shared": shared}
        return {name: z @ self.components["axes"].T + self.components["mean"] for name, z in parts.items()}

    def _places(self, z: np.ndarray, rows: np.ndarray, domains: np.ndarray | None) -> np.ndarray:
        """Returns the place of each row's domain among the known ones."""
        given = np.full(len(rows), -1) if domains is None else domains[rows]
        places, unknown = np.searchsorted(self.numbers, given), np.flatnonzero(~np.isin(given, self.numbers))
        for part in np.array_split(unknown, len(unknown) // 4096 + 1):
            places[part] = self.signatures.likeliest(z[part])
        return places

    def _applied(
        self,
        kernel: Callable[..., Any],
        clusters: Clusters,
        x: Any,
        rows: np.ndarray,
        domains: np.ndarray | None,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        z = projected(self.components, x, rows)
        width = len(self.profiles.pooled) + len(self.clusters.centres)
        for domain, places in by_domain(self._places(z, rows, domains), width):
            own = of_domain(self.code, domain)
            memberships = in_blocks(kernels.place, [z[places] @ self.slope], clusters, own)[0]
            values = [x[rows[places]].reshape(len(places), -1), memberships]
            yield places, in_blocks(kernel, values, self.profiles, of_domain(self.columns, domain))
