"""Converts the encodings and layouts in a model file of format 1 or 2."""

from typing import Any

from fit_jax.data.cells.base import as_text
from fit_jax.data.cells.text import hashed


def from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    """Changes the file's description in place, and returns it."""
    for encoding in saved["encodings"]:
        layout = saved["layouts"].get(encoding["name"], {})
        if "image" in layout:  # A command decoded the files itself, and `mrlns` then took them as vectors.
            reader = encoding if encoding["kind"] == "image" else layout
            reader["bits"] = 16 if layout.pop("levels", False) else 8
        if "numbers" in layout:
            layout["columns"] = list(map(as_text, layout.pop("numbers")))
        for column in encoding.get("columns", {}).values():
            if "terms" in column:
                column |= {"terms": list(map(hashed, column["terms"])), "any_script": False}
            if "digest" in column:
                column |= {"checksum": column.pop("digest"), "revision": "", "width": 0, "by_flax": True}
    return saved
