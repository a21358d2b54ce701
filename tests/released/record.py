"""Records what a release must go on supporting. It adds to the record, and never rewrites it.

Usage: python tests/released/record.py [FOLDER]. It adds new public names and flags to
`surface.txt`. With a new FOLDER, such as `tests/released/format_2`, it also fills that with run folders and
saved estimators.
"""

import inspect
import os
import shutil
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin

import numpy as np
import pandas as pd

import mrlns_jax
import nested_vae_jax
import sweep_jax
from experiments.harness import driver, flags
from experiments.harness.help import help_text
from experiments.mrlns.settings import BINARY as MRLNS
from experiments.nested_vae.settings import BINARY as NESTED_VAE

PACKAGES = mrlns_jax, nested_vae_jax, sweep_jax
SURFACE = Path(__file__).with_name("surface.txt")
CUSTOM = "--experiment=custom --data=rows.npz"
RUNS = {
    "mrlns": (MRLNS, f"{CUSTOM} --modalities=a,b --methods=mrlns,linear --code_width=2"),
    "synthetic": (MRLNS, "--experiment=synthetic --methods=net --s=0.3 --train_rows=128 --test_rows=64"),
    "nested-vae": (
        NESTED_VAE,
        f"{CUSTOM} --inputs=a --group=label --methods=nested_vae,nested_vae_plus,pca --nested_hidden=4",
    ),
}


NEWER_RUNS = {  # Format 1 lacks these.
    "plus": (
        MRLNS,
        "--experiment=custom --data=rows.csv --modalities=a,facts=town+day+note "
        "--methods=mrlns_plus,late,trees,constant --plus_folds=2",
    ),
    "pairs": (
        NESTED_VAE,
        f"{CUSTOM} --inputs=a --group=pair --methods=nested_vae_plus,linear --nested_hidden=4",
    ),
    "found": (NESTED_VAE, f"{CUSTOM} --inputs=images --domain=site --methods=nested_vae_plus --network=mlp"),
}


def signature(name, function):
    """What a caller may rely on: the order of the arguments, and their names."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"{name} requires ({', '.join(p.name for p in parameters if p.default is p.empty)})"
    for index, parameter in enumerate(parameters):
        place = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {index}"
        yield f"{name} takes {parameter.name} {place}"


def python_names():
    ours = ("fit_jax", *(package.__name__ for package in PACKAGES))
    for package in PACKAGES:
        for name in package.__all__:
            yield (path := f"{package.__name__}.{name}")
            value = getattr(package, name)
            if not (inspect.isclass(value) and issubclass(value, Exception)):
                yield from signature(path, value)
            for key, member in inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else ():
                if not key.startswith("_") and (getattr(member, "__module__", "") or "").startswith(ours):
                    yield from signature(f"{path}.{key}", member)


def command_lines():
    for binary in (MRLNS, NESTED_VAE):
        listed = (line.split()[0] for line in help_text(binary).splitlines() if line.startswith("  --"))
        yield from (f"{binary.name} {flag}" for flag in listed)
        for name, experiment in binary.experiments.items():
            known = flags.experiment_flags(binary, name)
            options = {
                k: get_args(flag.kind) for k, flag in known.items() if get_origin(flag.kind) is Literal
            }
            options |= {"methods": experiment.methods, "preset": experiment.presets}
            own = [*known, *(f"{key}={value}" for key, values in options.items() for value in values)]
            yield from (f"{binary.name} --experiment={name} --{flag}" for flag in own)


def fitted_attributes():
    table, label = pd.DataFrame({"a": np.arange(12.0), "b": np.arange(12.0) % 5}), np.arange(12) % 2
    estimators = mrlns_jax.MRLNSClassifier("linear"), mrlns_jax.MRLNSRegressor("linear")
    for model in (*estimators, nested_vae_jax.NestedVAE("pca")):
        names = (name for name in vars(model.fit(table, label)) if name.endswith("_"))
        yield from (f"{type(model).__name__} sets {name}" for name in names)


def surface():
    return {*python_names(), *command_lines(), *fitted_attributes()}


def data_of(folder):
    return "rows.csv" if folder == "plus" else "rows.npz"


def write_fixtures():
    rng, label = np.random.default_rng(0), np.arange(90) % 3
    a, b = np.eye(3)[label] + rng.normal(0, 0.3, (90, 3)), rng.normal(size=(90, 2))
    images = np.uint8(rng.integers(100, size=(90, 8, 8)) + 70 * label[:, None, None])
    np.savez_compressed(
        "rows.npz", a=a, b=b, label=label, images=images, pair=np.arange(90) % 45, site=np.arange(90) // 45
    )
    table = pd.DataFrame(a.round(3)).add_prefix("a_").assign(label=label, town=rng.choice(["x", "y", ""], 90))
    notes = [f"it is of the kind {word}" for word in rng.choice(["one", "two"], 90)]
    table.assign(day=pd.date_range("2020-01-01", periods=90), note=notes).to_csv("rows.csv", index=False)
    for name, (binary, arguments) in (RUNS | NEWER_RUNS).items():
        small = f"{arguments} --workdir={name} --seeds=1 --epochs=3 --hidden=4"
        assert driver.run(binary, small.split()) == 0
        for model in Path(name).glob("models/*.npz"):
            predict = f"--mode=predict --workdir={name} --data={data_of(name)} --methods={model.stem}"
            assert driver.run(binary, [*predict.split(), f"--output=predicted/{name}/{model.name}"]) == 0
        shutil.rmtree(f"{name}/figures")  # Pictures are large, and nothing reads them.
        Path(name, "report.html").unlink()
        Path(name, "checkpoints/.lock").unlink(missing_ok=True)
        for pattern in ("config.flags", "manifest.json", "commit_success.txt"):  # They hold absolute paths.
            for path in Path(name).rglob(pattern):
                path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))

    x, small = {"a": a, "b": b}, {"hidden": (4,), "epochs": 3, "random_state": 0}
    classifier = mrlns_jax.MRLNSClassifier(random_state=0, settings={"plus_folds": 2}).fit(
        x, np.array(["x", "y", "z"])[label]
    )
    regressor = mrlns_jax.MRLNSRegressor("mrlns", **small).fit(x, a[:, 0])
    nested = nested_vae_jax.NestedVAE(n_components=2, **small).fit(images, label)
    for model in (classifier, regressor, nested):
        model.save(f"{type(model).__name__}.npz")
    np.savez_compressed("expected.npz", **outputs(classifier, regressor, nested))


def outputs(classifier, regressor, nested):
    rows = np.load("rows.npz")
    x, images = {name: rows[name][:9] for name in "ab"}, rows["images"][:9]
    return {
        "classes": classifier.predict(x),
        "probabilities": classifier.predict_proba(x),
        "values": regressor.predict(x),
        "features": regressor.transform(x),
        "codes": nested.transform(images),
        "distances": nested.distance(images, images[::-1]),
        "threshold": nested.threshold_,
    }


if __name__ == "__main__":
    recorded = SURFACE.read_text().splitlines() if SURFACE.exists() else []
    SURFACE.write_text("".join(f"{line}\n" for line in sorted({*recorded, *surface()})))
    for folder in sys.argv[1:]:
        os.mkdir(folder)
        os.chdir(folder)
        write_fixtures()
