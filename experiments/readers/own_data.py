"""Opens `--data` for the `custom` experiments."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from experiments.harness.errors import UserError
from experiments.readers import images, tables
from experiments.readers.image_folder import ImageFolder
from experiments.readers.joined_tables import JoinedTables
from experiments.readers.npz import Arrays
from experiments.readers.paths import existing
from experiments.readers.source import Source

_EXPECTED = "an .npz, .csv or .tsv file, a folder of tables, a folder or archive of images, or tfds:NAME"


def open_data(data: str, id_name: str, labels: Sequence[str], image_size: int) -> Source:
    """`labels` names the columns that are no features. The table that has the first gives the rows' order."""
    if data.startswith("tfds:"):
        from experiments.readers.tfds import Dataset  # Slow to import.

        return Dataset(data.removeprefix("tfds:"), id_name, image_size)
    paths = [existing(part, _EXPECTED) for part in ([data] if Path(data).exists() else data.split(","))]
    if paths[0].is_dir():
        inside = [
            path for path in sorted(paths[0].glob("[!.]*")) if path.suffix.casefold() in (".csv", ".tsv")
        ]
        if not inside or any(images.is_image(path.name) for path in paths[0].rglob("*")):
            return ImageFolder(paths[0], image_size)
        paths = inside
    if all(path.suffix.casefold() in tables.SUFFIXES for path in paths):
        return JoinedTables(paths, id_name, [name for name in labels if name], image_size)
    if len(paths) == 1 and paths[0].name.casefold().endswith((".zip", ".tar", ".tgz", ".tar.gz")):
        return ImageFolder(paths[0], image_size)
    if len(paths) == 1 and paths[0].suffix.casefold() == ".npz":
        return Arrays(paths[0], id_name)
    raise UserError(f"--data: cannot tell what {data} is. Give {_EXPECTED}.")


def named(source: Source, given: Mapping[str, str]) -> dict[str, str]:
    """The flags that have a value, of their own or from the format."""
    names = {flag: name or next(iter(source.defaults.get(flag, ())), "") for flag, name in given.items()}
    return {flag: name for flag, name in names.items() if name}
