"""The peak memory of one epoch of `lmf` on a generated pickle of CMU-MOSEI's unaligned size.

Usage: python -m experiments.benchmarks.memory [CLIPS]. It needs 9 GB in the temporary folder, and Linux.
"""

import multiprocessing
import os
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

_PARTS = {"train": 16_326, "valid": 1_871, "test": 4_659}
_SHAPES = {"text": (50, 768), "audio": (500, 74), "vision": (500, 35)}


def write(path: Path, clips: int) -> None:
    """In MMSA's layout."""
    rng, parts = np.random.default_rng(0), {}
    for part, full in _PARTS.items():
        count = full * clips // sum(_PARTS.values())
        arrays: dict[str, np.ndarray] = {
            name: rng.random((count, *shape), np.float32) for name, shape in _SHAPES.items()
        }
        for name in ("audio", "vision"):
            arrays[f"{name}_lengths"] = rng.integers(20, 501, count)
            arrays[name][np.arange(500) >= arrays[f"{name}_lengths"][:, None]] = 0
        parts[part] = arrays | {"regression_labels": rng.uniform(-3, 3, count).astype(np.float32)}
    with path.open("wb") as file:
        pickle.dump(parts, file, protocol=4)


def main(clips: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Writing has a process of its own, because a child's peak starts from its parent's size.
        writer = multiprocessing.Process(target=write, args=(path := Path(folder, "unaligned_50.pkl"), clips))
        writer.start()
        writer.join()
        command = [sys.executable, "-m", "experiments.mrlns.main", "--experiment=sentiment", f"--data={path}"]
        command += ["--methods=lmf", "--seeds=1", "--epochs=1", f"--workdir={folder}/run"]
        _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
        if status:
            sys.exit("The run failed.")
        size, peak = path.stat().st_size / 1e9, usage.ru_maxrss * 1024 / 1e9
        print(f"File {size:.2f} GB, peak {peak:.2f} GB: {peak / size:.2f} times.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else sum(_PARTS.values()))
