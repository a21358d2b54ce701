"""The JAX settings and the caches of a binary's process. The packages themselves change no setting."""

import contextlib
import os

import jax
import joblib

from fit_jax.data.cache import cache_folder

_CACHE_BYTES = 2**31


def use_every_core() -> None:
    """Makes each CPU core a device, unless the user has chosen their number.

    Runs on a core each are faster than one run after another on all cores.
    """
    if jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())


def keep_compiled_programs() -> None:
    """Caches compiled programs on disk, so that a second start is quick."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        # JAX writes an entry and then its time. One that a kill or a full disk cut short would stay for good.
        for entry in (folder := cache_folder("compiled")).glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                with contextlib.suppress(OSError):
                    entry.unlink()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
