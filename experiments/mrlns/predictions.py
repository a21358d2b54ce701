"""The table that `--mode=predict` writes for the experiment `custom`."""

import numpy as np
import pandas as pd

from experiments.mrlns.settings import CustomOptions
from experiments.readers.gathered import new_rows
from fit_jax.fitted import Fitted
from mrlns_jax.estimators.regions import regions


def predict(options: CustomOptions, fitted: Fitted) -> pd.DataFrame:
    ids, values = new_rows(options, fitted, "modalities")
    data, target = fitted.encode(values), fitted.model.problem.target
    outputs = fitted.model.outputs(fitted.weights, data, np.arange(len(data)))
    table = {"id": ids, "prediction": target.decode(outputs)}
    if target.names:
        table["prediction"] = np.array(target.names)[table["prediction"]]
        table |= {
            f"p_{name}": p for name, p in zip(target.names, target.probabilities(outputs).T, strict=True)
        }
    if options.coverage:
        found = regions(fitted, data, options.coverage)
        names = [f"in_set_{name}" for name in target.names] or ["low", "high"]
        table |= dict(zip(names, found.T, strict=True))
    return pd.DataFrame(table)
