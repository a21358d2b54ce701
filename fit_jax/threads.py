"""Keeps SciPy's L-BFGS from stalling on a busy machine."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import scipy.optimize  # noqa: F401 - It loads SciPy's own BLAS, which the controller has to find.
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """L-BFGS hands tiny products to BLAS's threads, and each then waits until they all get a core."""
    return _controller().limit(limits=1, user_api="blas")
