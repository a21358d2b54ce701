"""Keeps a few extreme values from deciding a column's scale. Ordinary values pass unchanged."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

_REACH = 0.9  # the quantile of the distances from the median that counts as a column's reach
_BEND, _FENCE = 10.0, 30.0  # in reaches; about 16 and 50 deviations of a normal column
_SOFT_FENCE = 1e5  # A softened tail does no harm, so only what lies far beyond it is clipped.
# A tail is heavy if the reach is 12 median distances (a normal column has 2.4) and the 98th percentile is
# 3 reaches, which two clusters do not give; or if the reach alone is vast.
_HEAVY, _FAR, _LONG, _VAST = 12.0, 0.98, 3.0, 1000.0
_MIN_TO_FENCE, _MIN_TO_SOFTEN = 10, 50
_SAMPLE_CELLS, _SAMPLE_ROWS = 2**22, (256, 10_000)


class Tails(NamedTuple):
    """How far each column's values lie from its median, `centre`, and what becomes of those that lie further.

    Beyond 10 times `reach` a distance grows as its logarithm, and at 30 times it is clipped. A column that
    was constant has no reach, so it stays constant. A heavy-tailed column has a `knee` that is not 0, and
    becomes asinh((x − centre)/knee).
    """

    centre: np.ndarray
    reach: np.ndarray
    knee: np.ndarray

    @classmethod
    def fit(cls, blocks: Iterable[np.ndarray], rows: int, width: int) -> Self:
        """Reads blocks with at most `rows` rows in all, in which NaN is empty."""
        share = np.clip(_SAMPLE_CELLS // max(width, 1), *_SAMPLE_ROWS) / max(rows, 1)
        (least, most), rng = np.full((2, width), np.nan), np.random.default_rng(0)
        parts = [np.full((1, width), np.nan)]
        for block in filter(len, blocks):
            least, most = np.fmin(least, np.fmin.reduce(block)), np.fmax(most, np.fmax.reduce(block))
            parts.append(block[rng.permutation(len(block))[: int(np.ceil(share * len(block)))]])
        sample = np.concatenate(parts)
        (centre,), _ = _quantiles(sample, 0.5)
        centre = np.nan_to_num(np.where(np.isnan(centre), least, centre))
        # Ties with the median do not count, or a column that is mostly zero would have no reach.
        distances = np.where(sample == centre, np.nan, abs(sample - centre))
        (middle, reach, far), count = _quantiles(distances, 0.5, _REACH, _FAR)
        heavy = ((reach > _HEAVY * middle) & (far > _LONG * reach)) | (reach > _VAST * middle)
        knee = np.where(heavy & (count >= _MIN_TO_SOFTEN), middle, 0)
        widest = np.nan_to_num(np.fmax(most - centre, centre - least))
        reach = np.where(count < _MIN_TO_FENCE, widest, reach)
        return cls(centre, np.minimum(reach, 1e100), knee)

    def described(self) -> dict[str, list[float]]:
        return {name: values.tolist() for name, values in self._asdict().items()}

    def beyond(self, x: np.ndarray) -> np.ndarray:
        """Marks the values that are clipped, in the columns that were not constant."""
        return (abs(x - self.centre) > self._fence) & (self.reach > 0)

    def compressed(self, x: np.ndarray) -> np.ndarray:
        x, soft = np.clip(x, self.centre - self._fence, self.centre + self._fence), self.knee > 0
        x = self._bent(x, np.log1p)
        x[..., soft] = np.arcsinh((x[..., soft] - self.centre[soft]) / self.knee[soft])
        return x

    def decompressed(self, x: np.ndarray) -> np.ndarray:
        x, soft = self._bent(np.array(x, float), lambda far: np.expm1(far.clip(max=50))), self.knee > 0
        x[..., soft] = np.sinh(x[..., soft].clip(-50, 50)) * self.knee[soft] + self.centre[soft]
        return np.where(self.reach > 0, x, self.centre)

    @property
    def _fence(self) -> np.ndarray:
        return self.reach * np.where(self.knee > 0, _SOFT_FENCE, _FENCE)

    def _bent(self, x: np.ndarray, curve: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Applies the curve, in place, to what lies beyond the bend."""
        far = abs(x - self.centre) > np.where((self.knee > 0) | (self.reach == 0), np.inf, _BEND * self.reach)
        columns = np.nonzero(far)[-1]
        reaches = (x[far] - self.centre[columns]) / self.reach[columns]
        bent = np.sign(reaches) * (_BEND + curve(abs(reaches) - _BEND))
        x[far] = self.centre[columns] + bent * self.reach[columns]
        return x


def _quantiles(sample: np.ndarray, *shares: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns each column's lower quantiles without NaN, and its count. `nanquantile` loops over columns."""
    ordered, count = np.sort(sample, axis=0), np.sum(~np.isnan(sample), axis=0)
    places = np.outer(shares, np.maximum(count - 1, 0)).astype(int)
    return np.take_along_axis(ordered, places, axis=0), count
