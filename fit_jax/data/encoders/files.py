"""Finds the files of a pretrained model, in a folder or on the Hugging Face Hub."""

import contextlib
import fnmatch
import functools
import hashlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fit_jax.data import media

# No code is among these, and no pickle. Only a numbered folder holds a part of a model, as 1_Pooling does.
_FILES = ["*.json", "*.safetensors", "*.model", "*.codes", "*vocab.txt", "*merges.txt"]
_OTHER_FILES = ["[!0-9]*/*", "*/*/*", ".*"]


class ModelFiles(NamedTuple):
    """`name` is the model's on the Hub, or its folder as given. `revision` is its commit on the Hub."""

    name: str
    revision: str
    folder: Path

    @classmethod
    def find(cls, given: str) -> "ModelFiles":
        """Opens a folder, or else downloads `NAME` or `NAME@REVISION` unless there is a copy."""
        if (folder := Path(given).expanduser()).is_dir():
            found = cls(given, "", folder)
        else:
            name, _, revision = given.partition("@")
            folder = _downloaded(name, revision or None)
            found = cls(name, folder.name, folder)
        if not any(file.suffix == ".safetensors" for file in found._files()):
            raise ValueError("it has no .safetensors file, and weights in a pickle are not read")
        return found

    def checksum(self) -> str:
        """Returns a SHA-256 of the weights, and of the files that set the preprocessing and the pooling."""
        lines = (f"{file.as_posix()} {media.digest(self.folder / file)}\n" for file in self._files())
        return hashlib.sha256("".join(sorted(lines)).encode()).hexdigest()

    def _files(self) -> Iterator[Path]:
        for file in (*self.folder.glob("*"), *self.folder.glob("*/*")):
            name = (inside := file.relative_to(self.folder)).as_posix()
            wanted, other = (any(fnmatch.fnmatch(name, p) for p in own) for own in (_FILES, _OTHER_FILES))
            if wanted and not other and file.is_file():
                yield inside


def _downloaded(name: str, revision: str | None) -> Path:
    folder = _snapshot(name, revision)
    return folder if folder.is_dir() else _snapshot.__wrapped__(name, revision)


@functools.cache  # All folds of a cross-validation then get one revision, from one request.
def _snapshot(name: str, revision: str | None) -> Path:
    from huggingface_hub import constants, errors, snapshot_download

    patterns: dict[str, Any] = {"allow_patterns": _FILES, "ignore_patterns": _OTHER_FILES}
    try:
        offline = constants.HF_HUB_OFFLINE  # Some versions would still ask the Hub for a commit's files.
        return Path(snapshot_download(name, revision=revision, local_files_only=offline, **patterns))
    except errors.HFValidationError as error:
        raise ValueError("there is no such folder") from error
    except errors.GatedRepoError as error:
        raise ValueError("it is gated: accept its terms on the Hub, and run `hf auth login`") from error
    except errors.RevisionNotFoundError as error:
        raise ValueError(f"the Hub has no revision '{revision}' of it") from error
    except errors.RepositoryNotFoundError as error:
        raise ValueError("there is no such folder, and no public model of that name on the Hub") from error
    except errors.LocalEntryNotFoundError as error:
        raise ValueError("the Hub cannot be reached or refuses it, and there is no copy here") from error


def require(extra: str, *libraries: str) -> None:
    if not all(map(importlib.util.find_spec, libraries)):
        raise ValueError(
            f"needs the `{extra}` extra for its encoder: run `pip install '.[{extra}]'` in a clone."
        )


@contextlib.contextmanager
def loading(name: str, expected: str) -> Iterator[None]:
    """Turns any failure into a `ValueError` that names the model. Its message lacks only a subject."""
    try:
        yield
    except Exception as error:  # The Hub's client and the readers of each file raise types of their own.
        reason = str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
        raise ValueError(
            f"needs the encoder '{name}', which cannot be loaded ({reason}). Give the name of {expected} on "
            "the Hugging Face Hub, or a folder with its files."
        ) from error
