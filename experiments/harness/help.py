"""The text of `--help`."""

import textwrap
from collections.abc import Mapping
from typing import Literal, get_args, get_origin

from experiments.harness.flags import PLACEMENT, Flag, as_text, experiment_flags, resolve
from experiments.harness.settings import Binary


def help_text(binary: Binary, experiment: str | None = None) -> str:
    """Lists the flags of one experiment, or else of all."""
    shown = [resolve(binary, {"experiment": experiment}).experiment] if experiment else binary.experiments
    entries = {
        "experiment": f"One of {', '.join(binary.experiments)}. With --help, shows only its flags.",
        "workdir": "The run folder. The same command resumes it, and may add seeds, methods or epochs. "
        "Default: runs/EXPERIMENT.",
        "mode": "train (also evaluates and reports), eval (from the checkpoints alone) or predict (applies a "
        "trained model to --data). Default: train.",
        "output": "The .csv, .tsv or .npz file that --mode=predict writes.",
        "tensorboard": "Also streams the curves to tensorboard/ in the run folder.",
        "preset": "quick (minutes on a laptop) or paper (the published protocol). Default: quick.",
        "flagfile": "Reads flags from a file, such as a run folder's config.flags.",
    }
    known = {key: experiment_flags(binary, key) | PLACEMENT for key in shown}
    methods = dict.fromkeys(method for key in shown for method in binary.experiments[key].methods)
    for name in dict.fromkeys(name for own in known.values() for name in own):
        owners = {
            k: own[name]
            for k, own in known.items()
            if name in own and name not in binary.experiments[k].irrelevant
        }
        if owners:
            entries[name] = _entry(binary, owners, list(methods), len(owners) < len(shown))
    lines = (
        textwrap.fill(text, 110, initial_indent=f"  --{name:<22} ", subsequent_indent=" " * 27)
        for name, text in entries.items()
    )
    sweeps = "A model's numeric settings take lists, as in --learning_rate=0.001,0.003. Each is a run."
    return "\n".join([binary.description, "", *lines, "", sweeps])


def _entry(binary: Binary, owners: Mapping[str, Flag], methods: list[str], rare: bool) -> str:
    """Describes a flag, given its form in each experiment that has it."""
    flag = next(iter(owners.values()))
    sentences = [flag.help]
    if flag.name == "methods" or get_origin(flag.kind) is Literal:
        sentences.append(f"From: {', '.join(methods if flag.name == 'methods' else get_args(flag.kind))}.")
    users = [method for method in methods if flag.name in binary.family.settings([method])]
    if 0 < len(users) < len(methods) / 2:
        sentences.append(f"Used by {', '.join(users)}.")
    if rare:
        sentences.append(f"Only for {', '.join(owners)}.")
    return " ".join([*sentences, f"Default: {_defaults(binary, owners)}."])


def _defaults(binary: Binary, owners: Mapping[str, Flag]) -> str:
    """Returns each default of one flag, with where it holds."""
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
