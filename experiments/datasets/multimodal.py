"""Prepares data sets of several modalities. Each function takes the downloads, and the path to write."""

import io
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import soundfile
from scipy.io import loadmat
from scipy.signal import resample_poly
from tqdm import tqdm

from experiments.datasets.r_files import read_object

_EMOTIONS = ("neutral", "calm", "happy", "sad", "angry", "fearful", "disgust", "surprised")
# The test actors of each fold of Luna-Jiménez et al. (2022).
_FOLDS = ((2, 5, 14, 15, 16), (3, 6, 7, 13, 18), (10, 11, 12, 19, 20), (8, 17, 21, 23, 24), (1, 4, 9, 22))
_RATE = 16_000


def _clip(wav: bytes) -> bytes:
    """Returns 16 kHz Opus, without the first 0.75 s and the last 0.5 s."""
    sound, rate = soundfile.read(io.BytesIO(wav), always_2d=True)
    sound = resample_poly(sound.mean(axis=1), _RATE, rate)[3 * _RATE // 4 : -_RATE // 2]
    soundfile.write(clip := io.BytesIO(), sound, _RATE, "OPUS", format="OGG", compression_level=0.93)
    return clip.getvalue()


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def ravdess_clips(sources: list[Path], target: Path) -> None:
    """Writes an archive of `clips/` and `ravdess.csv`.

    A recording's name has seven fields: the medium (01 is video, 03 is sound), the channel, the emotion,
    the intensity, the statement, the repetition and the actor.
    """
    faces = pd.read_csv(sources[1], sep=";", index_col="name").sort_index().filter(regex="^AU")
    names, folds = "03" + faces.index.str[2:], {actor: k for k, own in enumerate(_FOLDS) for actor in own}
    table = pd.DataFrame({"clip": "clips/" + names + ".ogg"})
    table["emotion"] = [_EMOTIONS[int(name.split("-")[2]) - 1] for name in names]
    table["actor"] = names.str[-2:].astype(int)
    table["fold"] = table.actor.map(folds)
    units = faces.to_numpy(np.float16).astype(float).round(4)
    table[[f"face_{unit + 1}" for unit in range(units.shape[1])]] = units
    with zipfile.ZipFile(sources[0]) as recordings, tarfile.open(target, "w:gz") as archive:
        members = {PurePosixPath(member).name: member for member in recordings.namelist()}
        _add(archive, "ravdess.csv", table.to_csv(index=False).encode())
        for name in tqdm(names, "Converting the clips", disable=None):
            _add(archive, f"clips/{name}.ogg", _clip(recordings.read(members[f"{name}.wav"])))


def tcga(sources: list[Path], target: Path) -> None:
    """The package's test patients have no proteins, which are NaN."""
    content = read_object(sources[0])
    train, test = content["data.train"], content["data.test"]
    test["protein"] = np.full((len(test["subtype"]), train["protein"].shape[1]), np.nan)
    mrna, mirna, protein = (
        np.concatenate([train[name], test[name]], dtype=np.float32) for name in ("mrna", "mirna", "protein")
    )
    label = np.array([*train["subtype"], *test["subtype"]])
    np.savez_compressed(target, mrna=mrna, mirna=mirna, protein=protein, label=label)


def scene15(sources: list[Path], target: Path) -> None:
    file = loadmat(sources[0])
    views = {f"view{place + 1}": view.T.astype(np.float16) for place, view in enumerate(file["X"][0])}
    np.savez_compressed(target, **views, label=file["gt"].ravel() - 1)


def mfeat(sources: list[Path], target: Path) -> None:
    """Each source is one view, with the digit as its last column."""
    files = {path.stem.removeprefix("mfeat-"): pd.read_csv(path).to_numpy() for path in sources}
    views = {name: file[:, :-1].astype(np.float32) for name, file in files.items()}
    np.savez_compressed(target, label=files["fou"][:, -1].astype(np.int8), **views)
