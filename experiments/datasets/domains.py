"""Prepares rows that come in domains, as the arrays `x` and `domain`. `group` is the true type or class."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat

from experiments.datasets.r_files import cells_by_genes, read_object


def _words(values: Any) -> np.ndarray:
    """Text that loads without pickle."""
    return np.array([str(value) for value in values])


def _variable_genes(counts: np.ndarray, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns log(1 + counts per 10,000) of the 1,000 most variable genes, and their counts."""
    import scanpy

    cells = scanpy.AnnData(counts.astype(np.float32), {"batch": pd.Categorical(batch)})
    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=1000, batch_key="batch")
    chosen = cells.var.highly_variable.to_numpy()
    return cells.X[:, chosen], counts[:, chosen].astype(np.int32)


def kang(sources: list[Path], target: Path) -> None:
    experiment = read_object(sources[0])
    kind, sample, condition = (
        _words(experiment.colData.listData[name]) for name in ("cluster_id", "sample_id", "group_id")
    )
    x, counts = _variable_genes(cells_by_genes(experiment.assays.data.listData["counts"]), sample)
    np.savez_compressed(target, x=x, domain=sample, group=kind, counts=counts, condition=condition)


def _mixology(sources: list[Path]) -> tuple[np.ndarray, pd.DataFrame]:
    """Returns the counts of the genes that all batches have, and the cells' metadata with their `domain`.

    The sources alternate between a batch's counts and its metadata.
    """
    counts = pd.concat([pd.read_csv(path).T for path in sources[::2]], join="inner")
    cells = [pd.read_csv(path).assign(domain=path.name.partition(".")[0]) for path in sources[1::2]]
    return counts.to_numpy(), pd.concat(cells)


def cell_lines(sources: list[Path], target: Path) -> None:
    """Keeps the singlets."""
    counts, cells = _mixology(sources)
    single = (cells.demuxlet_cls == "SNG").to_numpy()
    batch, line = _words(cells.domain[single]), _words(cells.cell_line_demuxlet[single])
    np.savez_compressed(target, x=_variable_genes(counts[single], batch)[0], domain=batch, group=line)


def rna_mixtures(sources: list[Path], target: Path) -> None:
    counts, cells = _mixology(sources)
    protocol, shares = _words(cells.domain), cells[["H2228_prop", "H1975_prop", "HCC827_prop"]].to_numpy()
    x, counts = _variable_genes(counts, protocol)
    np.savez_compressed(target, x=x, domain=protocol, group=_words(shares), counts=counts, proportions=shares)


def two_species(sources: list[Path], target: Path) -> None:
    seurat = read_object(sources[0])
    species, kind = (_words(getattr(seurat, "meta.data")[name]) for name in ("Batch", "Group"))
    x, _ = _variable_genes(cells_by_genes(seurat.assays["RNA"].counts), species)
    np.savez_compressed(target, x=x, domain=species, group=kind)


def jurkat(sources: list[Path], target: Path) -> None:
    content = read_object(sources[0])
    x, cells = content["scaled_pcs"].to_numpy(np.float32), content["meta_data"]
    np.savez_compressed(target, x=x, domain=_words(cells["dataset"]), group=_words(cells["cell_type"]))


def no_batch_effect(sources: list[Path], target: Path) -> None:
    """The cells are of one batch, and their eight domains are drawn at random."""
    content = read_object(sources[0])
    counts, cells = cells_by_genes(content["emat"]), content["meta"]
    batch = _words(np.random.default_rng(0).integers(8, size=len(counts)))
    kinds = np.array(["Ductal", "Ngn3low", "Ngn3high", "Preendocrine", "Beta", "Alpha", "Delta", "Epsilon"])
    np.savez_compressed(
        target,
        x=_variable_genes(counts, batch)[0].astype(np.float16),
        domain=batch,
        group=kinds[cells["clusters"].to_numpy(int)],
        g2m=cells["G2M.score"].to_numpy(float),
    )


def thickness(sources: list[Path], target: Path) -> None:
    """Keeps the sites of ten or more people, and leaves out the hemispheres' means."""
    people = pd.read_csv(sources[0]).groupby("site").filter(lambda site: len(site) >= 10)
    regions = [name for name in people if name.endswith("_thickness") and "MeanThickness" not in name]
    x = people[regions].to_numpy(np.float32)
    np.savez_compressed(
        target, x=x, domain=_words(people.site), age=people.age, sex=people.sex, features=regions
    )


def office(sources: list[Path], target: Path) -> None:
    """A feature is the square root of a visual word's share of its photo."""
    files = {path.name.partition("_")[0]: loadmat(path) for path in sources}
    counts, labels = (np.concatenate([file[key] for file in files.values()]) for key in ("fts", "labels"))
    np.savez_compressed(
        target,
        x=np.sqrt((counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)),
        domain=np.repeat(list(files), [len(file["fts"]) for file in files.values()]),
        group=_words(labels.ravel()),
    )


def pbmc(sources: list[Path], target: Path) -> None:
    """Leaves out two types of under ten cells. The source is logged, so the counts are worked back."""
    matrix, cells = map(read_object, sources)
    common = ~cells["cell_type"].isin(["MK", "HSC"]).to_numpy()
    x, cells = cells_by_genes(matrix)[common], cells[common]
    np.savez_compressed(
        target,
        x=x.astype(np.float32),
        group=_words(cells["cell_type"]),
        domain=_words(cells["donor"]),
        counts=np.rint(np.expm1(x) * cells[["nUMI"]].to_numpy(float) / 1e4).astype(np.uint16),
    )
