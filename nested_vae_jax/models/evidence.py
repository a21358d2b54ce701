"""Tests on held-out rows that decide how `nested_vae_plus` joins its network and its offsets."""

import numpy as np

from nested_vae_jax.domains.correction import Correction
from nested_vae_jax.models.read_out import Encode
from nested_vae_jax.pairs.components import projected, subsample
from nested_vae_jax.pairs.data import DomainData
from nested_vae_jax.pairs.held_out import HeldPairs, PairSplit

_MIN_JUDGES, _MAX_ROWS, _NEIGHBOURS = 10, 5000, 5
_RECOGNISED, _TIE = 0.9, 0.002


def judges(data: DomainData, pair_split: PairSplit) -> np.ndarray:
    """Returns the labelled rows that the network does not train on, or none if they are too few to tell."""
    rows = np.setdiff1d(data.split.train, pair_split.rest.split.train)
    rows = rows[data.labelled[rows]]
    return rows if len(rows) >= _MIN_JUDGES else rows[:0]


def labels_favour(network: Encode, linear: Encode, data: DomainData, pair_split: PairSplit) -> bool:
    """Returns whether held-out labelled rows clearly lie nearer to their groups in the network's code.

    Found pairs cannot decide that: a network learns their mistakes, and is then rewarded for them.
    """
    from sklearn.neighbors import NearestNeighbors

    held, train = judges(data, pair_split), pair_split.rest.split.train
    known = subsample(train[data.labelled[train]], _MAX_ROWS)
    if not len(known):
        return False

    def purity(encode: Encode) -> np.ndarray:
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(known))).fit(encode(known))
        return np.mean(
            data.groups[known[search.kneighbors(encode(held))[1]]] == data.groups[held, None], axis=1
        )

    gains = purity(network) - purity(linear)
    return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))


def offsets_help(
    plain: Encode, corrected: Encode, correction: Correction, data: DomainData, held: HeldPairs
) -> bool:
    """Returns whether a network should read rows without their domains' effects.

    The rows must give their domain away, since subtracting an offset would otherwise write it into them. And
    partners must be found as well as before.
    """
    inferred = correction.signatures.likeliest(projected(correction.components, data.values[0], held.rows))
    if np.mean(correction.numbers[inferred] == data.domains[held.rows]) < _RECOGNISED:
        return False
    return held.error(corrected(held.rows)) <= held.error(plain(held.rows)) + _TIE
