"""The text of `--help`."""

import textwrap
from collections.abc import Mapping
from typing import Literal, get_args, get_origin

from experiments.harness.flags import PLACEMENT, Flag, all_flags, as_text, experiment_flags
from experiments.harness.settings import Binary


def help_text(binary: Binary) -> str:
    entries = {
        "experiment": f"One of {', '.join(binary.experiments)}.",
        "workdir": "The run folder. The same command resumes it, and may add seeds or methods. "
        "Default: runs/EXPERIMENT.",
        "mode": "train (also evaluates and reports), eval (from the checkpoints alone) or predict (applies a "
        "trained model to --data). Default: train.",
        "output": "The .csv, .tsv or .npz file that --mode=predict writes.",
        "tensorboard": "Also streams the curves to tensorboard/ in the run folder.",
        "preset": "quick (minutes on a laptop) or paper (the published protocol). Default: quick.",
        "flagfile": "Reads flags from a file, such as a run folder's config.flags.",
    }
    known = {key: experiment_flags(binary, key) | PLACEMENT for key in binary.experiments}
    for name, flag in (all_flags(binary) | PLACEMENT).items():
        owners = {key: own[name] for key, own in known.items() if name in own}
        options = get_args(flag.kind) if get_origin(flag.kind) is Literal else ()
        if name == "methods":
            options = tuple(dict.fromkeys(m for e in binary.experiments.values() for m in e.methods))
        entries[name] = " ".join(
            [flag.help]
            + ([f"From: {', '.join(options)}."] if options else [])
            + ([f"Only for {', '.join(owners)}."] if len(owners) < len(binary.experiments) else [])
            + [f"Default: {_defaults(binary, owners)}."]
        )
    lines = (
        textwrap.fill(text, 110, initial_indent=f"  --{name:<22} ", subsequent_indent=" " * 27)
        for name, text in entries.items()
    )
    sweeps = "A model's numeric settings take lists, as in --learning_rate=0.001,0.003. Each is a run."
    return "\n".join([binary.description, "", *lines, "", sweeps])


def _defaults(binary: Binary, owners: Mapping[str, Flag]) -> str:
    """Each default of one flag, with where it holds."""
    places: dict[str, list[str]] = {}
    for name, flag in owners.items():
        presets = binary.experiments[name].presets
        values = {
            key: as_text(preset.get(flag.name, flag.default)) or "none" for key, preset in presets.items()
        }
        for key, value in values.items():
            places.setdefault(value, []).append(name if len(set(values.values())) == 1 else f"{name} {key}")
    if len(places) == 1:
        return next(iter(places))
    return "; ".join(f"{value} ({', '.join(dict.fromkeys(where))})" for value, where in places.items())
