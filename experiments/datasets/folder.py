"""Fills the folder of data. A file appears under its name only when it is whole."""

import importlib.util
import os
import sys
import tarfile
import tempfile
import zlib
from pathlib import Path

import pooch

from experiments.datasets.catalogue import DATASETS, SOURCES
from experiments.harness.errors import UserError, choices, first_line


def fetch(name: str, folder: str | os.PathLike[str]) -> Path:
    """Returns the path of a data set in `folder`, after downloading and preparing it if it is not there.

    The sources are kept in `folder/downloads/NAME`, and are used only if they have their checksums.

    Raises:
        UserError: If the name is unknown, a package is lacking, a download fails or the folder is unwritable.
    """
    if name not in DATASETS:
        raise UserError(f"There is no data set {name!r}. {choices(name, DATASETS)}")
    data, root = DATASETS[name], Path(folder).expanduser()
    files = [root / file for file in data.files]
    try:
        if data.member:
            return _unpacked(name, root)
        if not all(file.exists() for file in files):
            _prepare(name, root)
    except OSError as error:
        raise UserError(f"Could not put {name} into {root}: {first_line(error)}.") from error
    return files[0] if len(files) == 1 else files[0].parent


def _prepare(name: str, root: Path) -> None:
    data = DATASETS[name]
    if lacking := [module for module in data.needs if importlib.util.find_spec(module) is None]:
        raise UserError(
            f"Preparing {name} needs {' and '.join(lacking)}, from the `datasets` extra: "
            "run `pip install '.[datasets]'` in a clone."
        )
    sources = _downloaded(name, root / "downloads" / name)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        drafts = [Path(scratch, Path(file).name) for file in data.files]
        data.write(sources, *drafts)
        for draft, file in zip(drafts, data.files, strict=True):
            (root / file).parent.mkdir(exist_ok=True)
            if not (root / file).exists():
                draft.replace(root / file)


def _downloaded(name: str, place: Path) -> list[Path]:
    place.mkdir(parents=True, exist_ok=True)
    paths = {url: place / url.rpartition("/")[2] for url in SOURCES[name]}
    for url, checksum in SOURCES[name].items():
        try:
            pooch.retrieve(url, checksum, paths[url].name, place, progressbar=sys.stderr.isatty())
        except (OSError, ValueError) as error:  # The second is a wrong checksum.
            wanted = [own for own in paths if not _matches(paths[own], SOURCES[name][own])]
            lines = [
                f"  {own}" + " (the copy that is there has the wrong checksum)" * paths[own].exists()
                for own in wanted
            ]
            raise UserError(
                f"Could not download {name}: {first_line(error)}.\n"
                f"Save these files under their own names in {place}, and try again:\n" + "\n".join(lines)
            ) from error
    return list(paths.values())


def _matches(path: Path, checksum: str) -> bool:
    algorithm, _, digest = checksum.partition(":")
    return path.exists() and pooch.file_hash(path, algorithm) == digest


def _unpacked(name: str, root: Path) -> Path:
    """Unpacks an archive into a folder beside it."""
    data = DATASETS[name]
    archive = root / data.files[0]
    place = archive.with_name(archive.name.removesuffix(".tar.gz"))
    if not (place / data.member).exists():
        if not archive.exists():
            _prepare(name, root)
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            try:
                _extract(archive, draft := Path(scratch, place.name).resolve())
            except (tarfile.TarError, EOFError, zlib.error) as error:
                raise UserError(
                    f"Could not unpack {archive}: {first_line(error)}. Delete it, and try again."
                ) from error
            draft.rename(place)
    return place / data.member


def _extract(archive: Path, place: Path) -> None:
    """Writes plain files, and only inside `place`. Python before 3.11.4 has no filter for that."""
    with tarfile.open(archive) as members:
        for member in (own for own in members if not own.isdir()):
            path = (place / member.name).resolve()
            if not (member.isfile() and path.is_relative_to(place) and (file := members.extractfile(member))):
                raise tarfile.TarError(f"{member.name} is not a plain file inside the archive's folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.read())
