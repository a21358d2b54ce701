"""Writes `models/`: the model of each method that `--mode=predict` and the estimators' `load` read."""

import warnings
from dataclasses import replace

import numpy as np

from experiments.harness.folder import RunFolder
from experiments.harness.outcome import Outcome
from experiments.harness.selection import best_runs
from experiments.harness.study import REFIT, Case, Study, Trained
from experiments.harness.training import Training


def _refit_case(best: Case, runs: list[Trained]) -> Case:
    """No rows are left to stop a network early, so it gets the median of its runs' best epochs."""
    alike = [fitted for case, fitted in runs if case.swept == best.swept]
    epochs = [each.results[0].best_epoch + 1 for each in alike if "patience" in each.model.settings()]
    return Case(
        best.method, 0, REFIT, {**best.swept, **({"epochs": int(np.median(epochs))} if epochs else {})}
    )


def export(study: Study, outcome: Outcome, training: Training, folder: RunFolder) -> None:
    """Saves each method at its best setting, refitted on the study's `final_data` if it has any."""
    chosen, refitted, rows = best_runs(study, outcome.results, outcome.finished), [], 0
    for case, fitted in chosen:
        trial, final = training.trial(case), _refit_case(case, outcome.finished[case.method])
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # The scored runs have warned.
            data = study.final_data(final)
            refit = None if data is None else training.refit(study.trial(final, data))
        if refit and refit[1].failure:
            outcome.failures.append(f"{refit[1].failure}. models/ has the best scored run instead.")
        elif refit:
            trial, fitted = refit
            refitted.append(case.method)
            rows = len(trial.data.split.train)
        notes = {**study.model_notes, "seen": fitted.model.attributes(fitted.weights, trial)}
        replace(fitted, notes=notes).save(
            folder.writable(folder.model(case.method)), study.settings.binary.family
        )
    folder.write("models/ranking.txt", "".join(f"{case.name}\n" for case, _ in chosen).encode())
    if refitted:
        study.notes.append(
            f"For --mode=predict, {', '.join(refitted)} {'was' if len(refitted) == 1 else 'were'} refitted "
            f"after scoring, on {rows:,} rows: all but the test rows of a --split of your own. The scores "
            "come from the earlier runs, which had not seen their test rows."
        )
