"""Pickles of arrays and containers, read so that they cannot run code.

A file never reaches NumPy's own unpickling, which trusts it to describe raw memory. It gets stand-ins, which
only record its data.
"""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from experiments.harness.errors import UserError
from experiments.readers.paths import reading
from sweep_jax import memory


class _Type:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSUO":
            raise ValueError(f"it holds arrays of type {code}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _from_buffer(data: Any, kind: _Type, shape: tuple[int, ...], order: str, axes: Any = None) -> np.ndarray:
    if kind.dtype.hasobject:
        return np.fromiter(map(_unwrapped, data), object).reshape(shape)
    raw = data.encode("latin1") if isinstance(data, str) else data  # Python 2 wrote bytes as text.
    flat = np.frombuffer(raw, kind.dtype) if kind.dtype.itemsize else np.zeros(shape, kind.dtype)
    return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)  # type: ignore[call-overload]


class _Array:
    def __init__(self, *_: object) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, by_column, data = state[-4:]
        self.array = _from_buffer(data, kind, shape, "F" if by_column else "C")


def _buffered(*arguments: Any) -> _Array:
    wrapped = _Array()
    wrapped.array = _from_buffer(*arguments)
    return wrapped


_ALLOWED: dict[str, Any] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, data: _from_buffer(data, kind, (), "C").item(),
    "numpy.core.numeric._frombuffer": _buffered,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": lambda *_: {},
    "builtins.bytes": lambda: b"",
} | {f"builtins.{kind.__name__}": kind for kind in (dict, list, tuple, set, frozenset)}


def _unwrapped(root: Any) -> Any:
    """Replaces the stand-ins by arrays. A container that the file names many times is converted once."""
    done: dict[int, Any] = {}

    def convert(value: Any) -> Any:
        if not isinstance(value, dict | list | tuple):
            return value.array if isinstance(value, _Array) else value
        if id(value) not in done:
            done[id(value)] = (
                {key.decode() if isinstance(key, bytes) else key: convert(v) for key, v in value.items()}
                if isinstance(value, dict)
                else [convert(item) for item in value]
            )
        return done[id(value)]

    return convert(root)


def read_pickle(path: Path) -> Any:
    """Returns the file's contents. Its arrays are read-only views of the file's bytes."""

    # The unpickler in C fills as much memory as a damaged index declares. This one would for a byte array.
    class Unpickler(pickle._Unpickler):
        dispatch = pickle._Unpickler.dispatch.copy()
        dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]

        def find_class(self, module: str, name: str) -> Any:
            known = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
            if known not in _ALLOWED:
                raise UserError(
                    f"{path} asks for {known!r}, and loading that can run code. "
                    "Save it with only NumPy arrays, lists, dictionaries, numbers and text."
                )
            return _ALLOWED[known]

    memory.require(path.stat().st_size, f"Loading {path}", "Use a larger machine.")
    damage = pickle.UnpicklingError, AttributeError, LookupError
    with reading(path, "a pickle", MemoryError, *damage), path.open("rb") as file:
        return _unwrapped(Unpickler(file, encoding="latin1").load())
