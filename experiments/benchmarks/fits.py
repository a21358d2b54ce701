"""Times single fits, as in a notebook, beside scikit-learn. docs/speed.md has the table.

Usage: python -m experiments.benchmarks.fits cold [CHECKOUT] | folds DATA_FOLDER | many. `cold` also times
`mrlns` in another CHECKOUT of this project, such as one of an earlier commit. `many` needs Linux.
"""

import gc
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import jax
import numpy as np
import psutil
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from mrlns_jax import MRLNSClassifier

_COLD = """
import json, sys, time
began = time.perf_counter()
import jax, numpy as np
from mrlns_jax import MRLNSClassifier
from sklearn.ensemble import HistGradientBoostingClassifier as Boosting

rng, compiled, found = np.random.default_rng(0), [], [time.perf_counter() - began]
x = rng.normal(size=(500, 20))
y = (x[:, 0] + x[:, 10] + rng.normal(size=500) > 0).astype(int)
note = lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))
jax.monitoring.register_event_duration_secs_listener(note)
for seed, rows, rate in ((0, 500, {}), (1, 490, {"learning_rate": 0.002})):
    began, views = time.perf_counter(), {"a": slice(0, 10), "b": slice(10, 20)}
    model = MRLNSClassifier(sys.argv[1], modalities=views) if sys.argv[1:] else Boosting()
    model.set_params(random_state=seed, **rate).fit(x[:rows], y[:rows]).predict(x)
    found += [time.perf_counter() - began, sum(compiled)]
    compiled.clear()
print(json.dumps(found))
"""


def cold(*checkouts: str) -> Iterator[str]:
    """Fits and predicts 500 rows in a new process, then 490 with another seed and rate. It gives medians."""
    here = str(Path(__file__).parents[2])
    cases = [(here, "mrlns"), (here, "mrlns_plus"), (here,), *((each, "mrlns") for each in checkouts)]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}

    def timed(folder: str, *method: str) -> list[float]:
        command = [sys.executable, "-c", _COLD, *method]
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment))

    rounds = [[timed(*case) for case in cases] for _ in range(3)]
    for (folder, *method), figures in zip(cases, zip(*rounds, strict=True), strict=True):
        imports, first, programs, second, more = map(median, zip(*figures, strict=True))
        yield (
            f"{''.join(method) or 'HistGradientBoosting'} in {folder}: imports {imports:.1f} s; first fit "
            f"{first:.1f} s, {programs} programs; further fit {second:.1f} s, {more} programs"
        )


def folds(folder: str) -> Iterator[str]:
    """Cross-validates on RAVDESS's five published folds. Our time includes compiling."""
    file = np.load(Path(folder, "multimodal/ravdess.npz"))
    x, edge = np.hstack([file["audio"], file["face"]]), file["audio"].shape[1]
    split = PredefinedSplit(np.argmax([file[f"split_fold{fold}"] == "test" for fold in range(5)], axis=0))
    grid = {"C": [0.3, 1, 10, 100], "gamma": np.array([0.1, 0.3, 1, 3]) / x.shape[1]}
    views = {"audio": slice(0, edge), "face": slice(edge, x.shape[1])}
    models = {
        "mrlns_plus": MRLNSClassifier("mrlns_plus", modalities=views, random_state=0),
        "grid-searched SVM": make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid)),
        "HistGradientBoosting": HistGradientBoostingClassifier(random_state=0),
    }
    for name, model in models.items():
        began, scores = time.perf_counter(), cross_val_score(model, x, file["label"], cv=split)
        yield f"{name}: {time.perf_counter() - began:.1f} s, accuracy {scores.mean():.3f}"


def many() -> Iterator[str]:
    """Fits 300 tables with 60 to 3,050 rows. Every fifth has a new number of columns, and so new programs."""
    rng, began = np.random.default_rng(0), time.perf_counter()
    for fit in range(300):
        x = rng.normal(size=(60 + 10 * fit, 4 + fit // 5))
        MRLNSClassifier("net", epochs=1, random_state=fit).fit(x, x[:, 0] > 0).predict(x)
        if fit % 50 == 49:
            gc.collect()
            memory, maps = psutil.Process().memory_info().rss, Path("/proc/self/maps").read_text().count("\n")
            seconds = time.perf_counter() - began
            yield f"{fit + 1} fits, {seconds:.0f} s: {memory / 1e9:.2f} GB, {maps:,} mappings"


if __name__ == "__main__":
    rows = {function.__name__: function for function in (cold, folds, many)}
    if len(sys.argv) < 2 or sys.argv[1] not in rows:
        sys.exit(__doc__)
    jax.config.update("jax_enable_compilation_cache", False)
    for line in rows[sys.argv[1]](*sys.argv[2:]):  # type: ignore[operator]
        print(line, flush=True)
