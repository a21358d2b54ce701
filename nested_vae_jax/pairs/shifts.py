"""Least-squares estimates of what domains and covariates add to rows."""

import numpy as np
import scipy


def domain_shifts(differences: np.ndarray, ends: np.ndarray, count: int = 0) -> np.ndarray:
    """Fits the offsets of at least `count` domains by least squares, from P differences and 2×P domains."""
    members = scipy.sparse.eye_array(max(count, ends.max(initial=0) + 1), format="csr")
    steps = members[ends[0]] - members[ends[1]]
    return np.linalg.lstsq((steps.T @ steps).toarray(), steps.T @ differences, rcond=1e-10)[0]


def within_domains(values: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Subtracts each domain's mean from N×F values."""
    members = scipy.sparse.eye_array(domains.max() + 1, format="csr")[domains]
    return values - (members.T @ values / np.bincount(domains).clip(1)[:, None])[domains]


def slopes(values: np.ndarray, covariates: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Returns the C×F effects of the covariates. Only differences within a domain count."""
    centred = within_domains(covariates, domains)
    return np.linalg.solve(centred.T @ centred + 0.1 * np.eye(centred.shape[1]), centred.T @ values)
