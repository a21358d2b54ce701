"""The progress bar of a sweep."""

import math
import sys
import time

from tqdm.auto import tqdm

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
_AVERAGING_SECONDS = 20  # The speed is averaged over about this long.


class Bar:
    """A progress bar that counts runs. It estimates the time left from training alone, not from compiling.

    Without a `label`, it shows nothing. If runs may stop `early`, the time left is shown as an upper bound.
    """

    def __init__(self, label: str | None, runs: int, early: bool) -> None:
        self._bar = tqdm(
            total=runs,
            desc=label,
            bar_format=_FORMAT,
            postfix="preparing",
            mininterval=0.5 if sys.stderr.isatty() else 15,
            miniters=0,
            disable=label is None,
        )
        self._left, self._early, self._work, self._seconds = float(runs), early, 0.0, 0.0
        self._clock: float | None = None

    def compiling(self) -> None:
        self._bar.set_postfix_str("compiling")
        self._clock = None

    def advance(self, runs: float, trained: bool = True) -> None:
        """Advances the bar by that many runs. Only those that were `trained` count towards the speed."""
        self._left, now = self._left - runs, time.monotonic()
        just_started = trained and self._clock is None
        if trained and self._clock is not None:
            decay = math.exp((self._clock - now) / _AVERAGING_SECONDS)
            self._work, self._seconds = decay * self._work + runs, decay * self._seconds + now - self._clock
        self._clock = now if trained else self._clock
        self._bar.set_postfix_str(self._status(), refresh=just_started)
        self._bar.update(min(runs, self._bar.total - self._bar.n))

    def _status(self) -> str:
        if self._left > 1e-6 and self._seconds < 1:
            return "training"
        left = tqdm.format_interval(max(self._left, 0) * self._seconds / max(self._work, 1e-9))
        return f"at most {left} left" if self._early and self._left > 1e-6 else f"{left} left"

    def close(self) -> None:
        self._bar.close()
