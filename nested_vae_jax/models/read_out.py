"""The read-out of `nested_vae_plus`: held-out pairs choose the network's code, its twin's, or both."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from fit_jax.data.dataset import Dataset
from fit_jax.model import Tree
from nested_vae_jax.models.twin import fit_twin, twin_codes
from nested_vae_jax.pairs.components import CLIP, subsample
from nested_vae_jax.pairs.held_out import PairSplit

Encode = Callable[[np.ndarray], np.ndarray]  # from rows to their codes

_MAX_ROWS = 2000
_TIE = 5e-4  # Errors that differ by less than this count as equal.
_GAIN, _LOSS, _LEAD = 0.95, 0.005, 0.015
_LEAK = 0.1  # How much the twin may lower the mixing, or raise a probe's accuracy on the domain.
_PROBED_ROWS = 500


def _spread(codes: np.ndarray) -> float:
    return float(np.sqrt(codes.var(axis=0).sum())) + 1e-12


def _keeps_domain(network: np.ndarray, twin: np.ndarray, domains: np.ndarray) -> bool:
    """Returns whether adding the twin's code helps a random forest to predict the domain."""
    from nested_vae_jax.scores.probes import probed

    if np.bincount(domains).max() < 2:
        return True  # Nothing can be cross-validated, so nothing speaks for the twin.
    alone, both = (np.mean(probed(x, domains, 0) == domains) for x in (network, np.hstack([network, twin])))
    return bool(both > alone + _LEAK)


def _blend_weights(
    network: np.ndarray, twin: np.ndarray, data: Dataset, pair_split: PairSplit, leaks: Callable[[], bool]
) -> tuple[float, float]:
    """Chooses the weights of the network's code and the twin's, from their values on the held-out rows.

    If both are used, they are scaled to equal variance, which helps on groups that training never saw. But
    the twin forgets less of a domain. So if there are domains, it must improve the matching of partners and
    mix the domains nearly as well. If nearly every partner is matched either way, the twin is included unless
    it `leaks` the domain.
    """
    from nested_vae_jax.scores.probes import mixing

    held = pair_split.held
    choices = {"network": (1, 0), "both": (1, _spread(network) / _spread(twin)), "twin": (0, 1)}
    codes = {name: np.hstack([a * network, b * twin]) for name, (a, b) in choices.items()}
    errors = {name: held.error(own) for name, own in codes.items()}
    if data.domains is None:
        allowed = {name for name in choices if errors[name] <= errors["network"] + _LOSS}
    else:
        labels = data.domains[held.rows], data.groups[held.rows]
        mixed = {name: mixing(own, *labels) for name, own in codes.items()}
        allowed = {
            name
            for name in choices
            if errors[name] < _GAIN * errors["network"] and mixed[name] >= min(mixed["network"], 1) - _LEAK
        }
        if not allowed and max(errors["network"], errors["both"]) < _TIE and not leaks():
            allowed = {"both"}
    best = "both" if "both" in allowed else "network"
    far_ahead = errors["twin"] <= max(errors[best] / 2 + _TIE, errors[best] - _LEAD)
    return choices["twin" if "twin" in allowed and far_ahead else best]


def fit_read_out(
    final: Encode, pilot: Encode, data: Dataset, pair_split: PairSplit, seed: int, with_twin: bool
) -> Tree:
    """Fits the last step: a linear `map` to the embedding, its `threshold`, and any `twin` that it needs.

    `final` encodes with the network that is kept. `pilot` encodes with one that has not seen the held-out
    rows, which may be the same network.
    """
    held, rows = pair_split.held, subsample(data.split.train, _MAX_ROWS)
    own, trial = final(rows).astype(float), pilot(held.rows).astype(float)
    scales, width = held.scales(trial), own.shape[1]
    seen = pilot(rest := subsample(pair_split.rest.split.train, _MAX_ROWS))
    units = [codes.std(axis=0) for codes in (own, seen)]
    gains, pilot_gains = (scales * (unit > 1e-6) / np.maximum(unit, 1e-6) for unit in units)
    twin = fit_twin(data, pair_split, width, seed) if with_twin else None

    def leaks() -> bool:
        assert twin is not None
        assert data.domains is not None
        few = subsample(data.split.train, _PROBED_ROWS)
        codes = final(few) * gains, twin_codes(twin.weights, data.values[0], few)
        return _keeps_domain(*codes, data.domains[few])

    a, b = _blend_weights(trial * pilot_gains, twin.held, data, pair_split, leaks) if twin else (1, 0)
    if twin is None or b == 0:
        return {"map": np.diag(gains), "threshold": np.array(held.threshold(trial * pilot_gains))}
    factors = np.concatenate([a * gains, np.full(width, b)])
    both = np.hstack([own, twin_codes(twin.weights, data.values[0], rows)]) * factors
    axes = np.linalg.eigh(np.cov(both.T))[1][:, ::-1][:, :width] if a else np.eye(2 * width)[:, width:]
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(width)])
    # The threshold comes from the same steps with the pilots, which the held-out rows have no part in.
    blend, trained = (
        np.hstack([a * codes * pilot_gains, b * twin_codes(twin.pilot, data.values[0], own_rows)])
        for codes, own_rows in ((trial, held.rows), (seen, rest))
    )
    threshold = held.threshold(blend @ np.linalg.eigh(np.cov(trained.T))[1][:, -width:])
    return {"map": factors[:, None] * axes, "twin": twin.weights, "threshold": np.array(threshold)}


def read_out(weights: Tree, network: Encode, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the embedding of those rows of the encoded inputs `x`."""
    parts = [network(rows), *([twin_codes(weights["twin"], x, rows)] if "twin" in weights else [])]
    return (np.hstack(parts) @ weights["map"]).astype(np.float32)


def traced_read_out(weights: Tree, codes: Array, flat: Array) -> Array:
    """Works as `read_out` under `jit`, given the network's codes and the same N×D inputs."""
    if twin := weights.get("twin"):
        linear = jnp.matmul(flat.clip(-CLIP, CLIP) - twin["mean"], twin["axes"], precision="highest")
        codes = jnp.hstack([codes, linear + twin["offset"]])
    return jnp.matmul(codes, weights["map"], precision="highest")
