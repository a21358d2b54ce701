"""The peers and the scores of the benchmark on domains. They need the `domains` extra."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale


def components(x: np.ndarray, seed: int = 0) -> np.ndarray:
    """Returns 30 principal components of standardised genes. Up to 50 columns are taken to be components."""
    if x.shape[1] <= 50:
        return x / x.std(axis=0).max()
    return PCA(30, random_state=seed).fit_transform(scale(x).clip(-10, 10))


def harmony(z: np.ndarray, batch: np.ndarray, seed: int) -> np.ndarray:
    """Runs Harmony on principal components."""
    from harmonypy import run_harmony

    batches = pd.DataFrame({"batch": batch.astype(str)})
    return np.asarray(run_harmony(z, batches, "batch", verbose=False, random_state=seed).Z_corr)


def combat(x: np.ndarray, batch: np.ndarray, covariates: pd.DataFrame | None = None) -> np.ndarray:
    """Runs scanpy's ComBat. It cannot correct new rows, so it sees all rows and their covariates."""
    import scanpy

    obs = pd.DataFrame(covariates, index=range(len(x))).assign(batch=batch.astype(str)).rename(index=str)
    cells = scanpy.AnnData(x.astype(float), obs)
    return np.nan_to_num(scanpy.pp.combat(cells, covariates=list(obs)[:-1] or None, inplace=False))


def nearest(points: np.ndarray, count: int = 15) -> np.ndarray:
    return NearestNeighbors(n_neighbors=count).fit(points).kneighbors()[1]


def purity(points: np.ndarray, labels: np.ndarray) -> float:
    """Returns the share of a row's 15 nearest neighbours that have its label."""
    return float(np.mean(labels[nearest(points)] == labels[:, None]))


def scib_total(codes: np.ndarray, before: np.ndarray, kind: np.ndarray, batch: np.ndarray) -> float:
    """Returns the total of `scib-metrics`' default metrics, on exact neighbours."""
    import scib_metrics as scib

    codes = np.asarray(codes, np.float32)
    distances, indices = NearestNeighbors(n_neighbors=90).fit(codes).kneighbors(codes)
    near: Any = functools.cache(scib.nearest_neighbors.NeighborsResults(indices, distances).subset_neighbors)
    kept = [
        scib.isolated_labels(codes, kind, batch),
        *scib.nmi_ari_cluster_labels_kmeans(codes, kind).values(),
        scib.silhouette_label(codes, kind),
        scib.clisi_knn(near(90), kind),
    ]
    removed = [
        scib.bras(codes, kind, batch),
        scib.ilisi_knn(near(90), batch),
        scib.kbet_per_label(near(50), batch, kind),
        scib.graph_connectivity(near(15), kind),
        scib.pcr_comparison(before, codes, batch, categorical=True),
    ]
    return float(0.6 * np.mean(kept) + 0.4 * np.mean(removed))
