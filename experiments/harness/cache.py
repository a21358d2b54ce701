"""Where the binaries keep what is slow to make again."""

from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """It may not exist yet. Deleting it loses nothing but time."""
    return platformdirs.user_cache_path("mrlns-nested-vae") / name
