"""A user's own data, with what the removal of its domains needs to know."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fit_jax.data.dataset import Dataset
from nested_vae_jax.pairs.components import in_turn

_MAX_ROWS, _DOMAIN_ROWS = 20_000, 250


@dataclass(frozen=True, eq=False)
class DomainData(Dataset):
    """Data for which `nested_vae_plus` also fits the domains' offsets. Each further field may be None.

    Attributes:
        covariates: N×C standardised numbers whose effects must survive.
        strata: A number for each domain. Only domains that share one are compared.
        copies: A number for each row, which identical rows share.
        labelled: Marks the rows whose group was given, if pairs were found.
        matched: The field of `FoundPairs`, if neighbours were searched.
        components: The principal components in which they were searched.
    """

    covariates: Any = None
    strata: Any = None
    copies: Any = None
    labelled: Any = None
    matched: Any = None
    components: Any = None

    def sampled_rows(self) -> np.ndarray:
        """Returns the training rows from which the pairs are found and the offsets are fitted."""
        most = max(_MAX_ROWS, _DOMAIN_ROWS * (int(self.domains.max()) + 1))
        return in_turn(self.split.train, self.domains, most)
