"""The scores of held-out rows. They equal scikit-learn's, and are quick enough for many resamples."""

import numpy as np
from scipy import special, stats

from mrlns_jax.target import Target


def predictions(outputs: np.ndarray, target: Target) -> np.ndarray:
    """Converts a model's outputs to N×K log-probabilities, or to N values in the label's units."""
    if not target.names:
        return target.decode(outputs)
    logits = outputs if target.classes else np.stack([np.zeros_like(outputs), outputs], axis=1)
    return special.log_softmax(logits.astype(float), axis=1)


def class_scores(log_probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Returns `accuracy`, `balanced_accuracy`, `macro_f1`, `auc` and `log_loss`, given class numbers.

    With more than two classes, `auc` is the mean over the classes in `labels` of one against the rest.
    """
    (count, classes), guess = log_probabilities.shape, log_probabilities.argmax(axis=1)
    true, guessed, hits = (
        np.bincount(x, minlength=classes) for x in (labels, guess, labels[guess == labels])
    )
    seen, named, ranked = true > 0, true + guessed > 0, (true > 0) & (true < count)
    # With two classes the odds order the rows, as a log-probability near 0 has lost its digits.
    order = log_probabilities - log_probabilities[:, ::-1] if classes == 2 else log_probabilities
    ranks = np.bincount(labels, stats.rankdata(order, axis=0)[np.arange(count), labels], classes)
    areas = (ranks - true * (true + 1) / 2)[ranked] / (true * (count - true))[ranked]
    return {
        "accuracy": hits.sum() / count,
        "balanced_accuracy": np.mean(hits[seen] / true[seen]),
        "macro_f1": np.mean(2 * hits[named] / (true + guessed)[named]),
        "auc": areas.mean() if ranked.any() else np.nan,
        "log_loss": -log_probabilities[np.arange(count), labels].mean(),
    }
