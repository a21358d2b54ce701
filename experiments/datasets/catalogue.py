"""The data sets: where each goes in the folder, how it is prepared, and whom to credit."""

import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from experiments.datasets import domains, multimodal, tables

# The checksum of each address, for each data set.
SOURCES: dict[str, Mapping[str, str]] = tomllib.loads(
    Path(__file__).with_name("sources.toml").read_text("utf-8")
)
_R, _R_CELLS = ("rdata",), ("rdata", "scanpy")


class PublicData(NamedTuple):
    """`write(sources, *paths)` makes `files`, with the help of the optional packages in `needs`.

    If the file is an archive, `member` is the file in it that a user starts from.
    """

    files: tuple[str, ...]
    write: Callable[..., None]
    credit: str
    needs: tuple[str, ...] = ()
    member: str = ""


DATASETS = {
    "ravdess_clips": PublicData(
        ("multimodal/ravdess_clips.tar.gz",),
        multimodal.ravdess_clips,
        "Livingstone and Russo (2018), with faces and folds by Luna-Jiménez et al. (2022). "
        "CC BY-NC-SA 4.0: not for commercial use.",
        member="ravdess.csv",
    ),
    "tcga": PublicData(
        ("multimodal/tcga.npz",), multimodal.tcga, "The Cancer Genome Atlas, from a GPL package.", _R
    ),
    "scene15": PublicData(
        ("multimodal/scene15.npz",), multimodal.scene15, "Fei-Fei and Perona; Lazebnik et al. Terms unknown."
    ),
    "mfeat": PublicData(("mfeat/uci_mfeat.npz",), multimodal.mfeat, "Duin (UCI), from an MIT package."),
    "california": PublicData(
        ("tables/california.csv.gz",),
        tables.california,
        "Pace and Barry (1997), as Géron changed it. Terms unknown.",
    ),
    "diamonds": PublicData(("tables/diamonds.csv.gz",), tables.diamonds, "ggplot2's authors. Terms unknown."),
    "shoppers": PublicData(
        ("tables/shoppers.csv.gz",), tables.shoppers, "Sakar et al. (2018, UCI). Terms unknown."
    ),
    "mice": PublicData(
        ("tables/mice.csv.gz",), tables.compressed, "Higuera, Gardiner and Cios (UCI). Reportedly CC BY 4.0."
    ),
    "adult": PublicData(
        ("adult/adult.data.gz", "adult/adult.test.gz"),
        tables.compressed,
        "Becker and Kohavi (UCI). Reportedly CC BY 4.0.",
    ),
    "mnist": PublicData(
        ("mnist/t10k-images-idx3-ubyte.gz", "mnist/t10k-labels-idx1-ubyte.gz"),
        tables.copied,
        "LeCun, Cortes and Burges. Reportedly CC BY-SA 3.0.",
    ),
    "kang": PublicData(
        ("domains/kang.npz",), domains.kang, "Kang et al. (2018), from a GPL package.", _R_CELLS
    ),
    "cell_lines": PublicData(
        ("domains/cell_lines.npz",), domains.cell_lines, "Tian et al. (2019). MIT.", ("scanpy",)
    ),
    "rna_mixtures": PublicData(
        ("domains/rna_mixtures.npz",), domains.rna_mixtures, "Tian et al. (2019). MIT.", ("scanpy",)
    ),
    "two_species": PublicData(
        ("domains/two_species.npz",),
        domains.two_species,
        "Baron et al. (2016), from an MIT package.",
        _R_CELLS,
    ),
    "jurkat": PublicData(("domains/jurkat.npz",), domains.jurkat, "10x Genomics, from a GPL package.", _R),
    "no_batch_effect": PublicData(
        ("domains/no_batch_effect.npz",),
        domains.no_batch_effect,
        "Bastidas-Ponce et al. (2019), from a GPL package.",
        _R_CELLS,
    ),
    "thickness": PublicData(
        ("domains/thickness.npz",), domains.thickness, "1000 Functional Connectomes, from a GPL repository."
    ),
    "office": PublicData(("domains/office.npz",), domains.office, "Gong et al. (2012). Terms unknown."),
    "pbmc": PublicData(
        ("pairs/pbmc.npz",),
        domains.pbmc,
        "10x Genomics, with cell types by Kang et al. (2021), from a GPL package.",
        _R,
    ),
}
