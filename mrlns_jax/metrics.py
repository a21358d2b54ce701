"""Distance correlation, and the scores that sentiment papers report."""

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array
from jax.typing import ArrayLike

_BLOCK_ENTRIES = 2**17  # distances held at once


def _sqrt_above(x: Array, floor: ArrayLike) -> Array:
    """Returns √x, and 0 up to `floor`, with a finite gradient there. NaN stays NaN."""
    small = x <= floor
    return jnp.where(small, 0, jnp.sqrt(jnp.where(small, 1, x)))


def _normalised(x: Array) -> Array:
    x = x.reshape(len(x), -1).astype(jnp.promote_types(jnp.result_type(x, float), jnp.float32))
    x = x - x[0]  # makes constant columns exactly zero
    x = x - x.mean(axis=0)
    largest = jax.lax.stop_gradient(jnp.abs(x).max())
    return x / jnp.where(largest == 0, 1, largest)


def _distances_from(row: Array, x: Array) -> Array:
    scale = jnp.sum(row**2) + jnp.sum(x**2, axis=1)
    squares = scale - 2 * jnp.matmul(row, x.T, precision="highest")
    return _sqrt_above(squares, 4 * jnp.finfo(x.dtype).eps * scale)  # Below that, it is rounding.


@jax.jit
def _distance_correlation(a: Array, b: Array) -> Array:
    a, b = _normalised(a), _normalised(b)

    def moments(u: Array, v: Array) -> Array:
        u, v = u - u.mean(), v - v.mean()
        return jnp.stack([jnp.mean(u * v), jnp.mean(u * u), jnp.mean(v * v)])

    @jax.checkpoint
    def one_row(rows: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        u, v = _distances_from(rows[0], a), _distances_from(rows[1], b)
        return moments(u, v), u.mean(), v.mean()

    # Double centring is centring each row, and then taking away the moments of the row means.
    within, *means = jax.lax.map(one_row, (a, b), batch_size=min(len(a), max(16, _BLOCK_ENTRIES // len(a))))
    covariance, variance_a, variance_b = within.mean(axis=0) - moments(*means)
    scale = _sqrt_above(variance_a * variance_b, 0)
    return jnp.minimum(_sqrt_above(covariance / jnp.where(scale == 0, 1, scale), 0), 1)


def distance_correlation(a: ArrayLike, b: ArrayLike) -> Array:
    """Measures how strongly two samples depend on each other, linearly or not.

    This is Székely's distance correlation (the ordinary statistic, not its square). With A and B the doubly
    centred matrices of pairwise distances within each sample:

        dCor = √(mean(A·B) / √(mean(A²) · mean(B²)))

    The time grows with the square of the number of rows, but the memory grows only linearly.

    Args:
        a: N samples, of shape N×p. A vector is treated as N×1.
        b: The same N samples' other variables, of shape N×q.

    Returns:
        A scalar from 0 (independent) to 1. It is 0 if either sample is constant.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mrlns_jax import distance_correlation
        >>> x = jnp.linspace(-1, 1, 101)
        >>> print(f"{distance_correlation(x, 2 * x):.2f} {distance_correlation(x, x**2):.2f}")
        1.00 0.49
    """
    a, b = jnp.asarray(a), jnp.asarray(b)
    if not a.ndim or not b.ndim or len(a) != len(b) or len(a) < 2:
        raise ValueError(f"a {a.shape} and b {b.shape} must have the same number of rows, at least two.")
    return _distance_correlation(a, b)


def _two_class_scores(predicted: np.ndarray, actual: np.ndarray) -> tuple[float, float]:
    """Returns the accuracy, and F1 weighted by the true counts."""
    from sklearn.metrics import f1_score  # Kept out of `import mrlns_jax`.

    if not len(actual):
        return np.nan, np.nan
    return float(np.mean(predicted == actual)), float(f1_score(actual, predicted, average="weighted"))


def sentiment_metrics(predictions: npt.ArrayLike, labels: npt.ArrayLike) -> dict[str, float]:
    """Computes the scores that papers on CMU-MOSI and CMU-MOSEI report.

    Args:
        predictions: N predicted sentiment values.
        labels: The N true values, on the scale from −3 to 3.

    Returns:
        A dictionary of scores. Accuracies and F1 are fractions, and a score that is undefined is NaN.

        - `acc7` and `acc5` are accuracies after clipping to ±3 or ±2 and rounding half to even.
        - `acc2` and `f1` score the sign. They leave out labels of zero, and count > 0 as positive.
        - `acc2_has_zero` and `f1_has_zero` keep the labels of zero, and count ≥ 0 as positive.
        - `mae` and `corr` are the mean absolute error and Pearson's correlation, without clipping.

    Examples:
        >>> from mrlns_jax import sentiment_metrics
        >>> scores = sentiment_metrics([2.0, -1.0, 1.0, 0.0], [2.0, -2.0, -1.0, -1.0])
        >>> scores["acc2"], scores["mae"]
        (0.75, 1.0)
    """
    guess, truth = np.asarray(predictions, float).ravel(), np.asarray(labels, float).ravel()
    if len(guess) != len(truth) or not len(truth):
        raise ValueError(f"Got {len(guess)} predictions for {len(truth)} labels.")
    if not (np.isfinite(guess).all() and np.isfinite(truth).all()):
        raise ValueError("Predictions and labels must be finite.")
    scores = {}
    for name, limit in (("acc7", 3), ("acc5", 2)):
        scores[name] = float(np.mean(guess.clip(-limit, limit).round() == truth.clip(-limit, limit).round()))
    scores["acc2"], scores["f1"] = _two_class_scores(guess[truth != 0] > 0, truth[truth != 0] > 0)
    scores["acc2_has_zero"], scores["f1_has_zero"] = _two_class_scores(guess >= 0, truth >= 0)
    scores["mae"] = float(np.abs(guess - truth).mean())
    scores["corr"] = float(np.corrcoef(guess, truth)[0, 1]) if np.ptp(guess) and np.ptp(truth) else np.nan
    return scores
