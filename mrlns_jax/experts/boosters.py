"""Grows boosted trees with LightGBM, and keeps them as the bytes of its text format."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import joblib
import numpy as np

_CELLS_PER_THREAD = 10**6  # With less work than this, threads wait for each other longer than they save.


def parameters(x: np.ndarray, seed: int, **given: Any) -> dict[str, Any]:
    """Returns LightGBM's parameters. With these, the number of threads does not change the trees."""
    threads = int(np.clip(x.size // _CELLS_PER_THREAD, 1, joblib.cpu_count()))
    fixed = {"deterministic": True, "force_col_wise": True, "verbosity": -1, "feature_pre_filter": False}
    return fixed | {"num_threads": threads, "seed": seed} | given


@contextlib.contextmanager
def memory_errors() -> Iterator[None]:
    """Raises `MemoryError` where LightGBM runs out of memory, which it reports like any other error."""
    import lightgbm

    try:
        yield
    except lightgbm.basic.LightGBMError as error:
        if "bad_alloc" in str(error):
            raise MemoryError("The boosted trees do not fit in memory.") from error
        raise


def stored(booster: Any, rounds: int = -1) -> np.ndarray:
    return np.frombuffer(booster.model_to_string(rounds).encode(), np.uint8)


@memory_errors()
def grown(settings: Mapping[str, Any], x: np.ndarray, y: np.ndarray, rounds: int, **known: Any) -> np.ndarray:
    """Returns the stored trees. `known` goes to LightGBM's `Dataset`."""
    import lightgbm

    return stored(lightgbm.train(dict(settings), lightgbm.Dataset(x, y, **known), rounds))


@functools.lru_cache(256)
def _booster(text: bytes) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=text.decode())


def scores(trees: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Returns the B×K sums of the trees. Two classes, like values, have one column."""
    return _booster(trees.tobytes()).predict(x, raw_score=True, num_threads=1).reshape(len(x), -1)
