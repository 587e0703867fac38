"""A run's reports: `Curve` is the frozen form that users see, `History` the growing form that rules read.

The metric's direction is applied here only: a score is a value times `get_sign(mode)`, so higher is always better.
"""

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cutoff.migrations import get_pickled_attributes

type FloatArray = NDArray[np.float64]

# Comparisons clip scores to this magnitude, so that no difference or square overflows.
MAX_SCORE = 1e100


def get_sign(mode: str) -> float:
    """Return the factor that converts a metric's values to scores, and scores back to values."""
    return 1.0 if mode == "max" else -1.0


@dataclass(frozen=True, eq=False)
class Curve:
    """A metric's `values` at increasing `epochs` (completed, from 1), and the `seconds` trained where known."""

    epochs: FloatArray
    values: FloatArray
    seconds: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.epochs)

    def find_best(self, mode: str) -> tuple[float, float] | None:
        """Return the first epoch with the best finite value, and that value."""
        is_finite = np.isfinite(self.values)
        if not is_finite.any():
            return None
        index = np.where(is_finite, get_sign(mode) * self.values, -np.inf).argmax()
        return float(self.epochs[index]), float(self.values[index])


class History:
    """A run's reports in increasing epoch order."""

    def __init__(self, sign: float, reports: Iterable[Sequence[float]] = ()) -> None:
        self.sign = sign
        self.epochs = array("d")
        self.scores = array("d")
        self.seconds = array("d")
        self._clear_caches()
        for epoch, value, seconds in reports:
            self.add_report(epoch, value, seconds)

    def _clear_caches(self) -> None:
        self._gain_indices: dict[tuple[float, bool, int], list[int]] = {}
        self._smoothed: dict[int, History] = {}

    def __len__(self) -> int:
        return len(self.seconds)  # Appended last, so that another thread never counts a partial report.

    @property
    def last_epoch(self) -> float:
        return self.epochs[-1] if self.epochs else 0.0

    def is_resumed_by(self, epoch: float) -> bool:
        """Tell whether an attempt whose first report is at `epoch` continues these reports, or starts over.

        Evaluations on a timer do not recur at the same epochs, so up to half an interval later is still the first.
        """
        if len(self.epochs) < 2:
            return len(self.epochs) == 1 and epoch > self.epochs[0]
        return epoch > self.epochs[0] + min(self.epochs[0], self.epochs[1] - self.epochs[0]) / 2

    def add_report(self, epoch: float, value: float, seconds: float) -> None:
        """Append a report. It replaces any at or after `epoch`, as when training resumes from a checkpoint."""
        if self.epochs and epoch <= self.epochs[-1]:
            count = bisect_left(self.epochs, epoch)
            del self.seconds[count:], self.epochs[count:], self.scores[count:]
            self._clear_caches()
        self.epochs.append(epoch)
        self.scores.append(self.sign * value)
        self.seconds.append(seconds)

    def to_rows(self) -> list[list[float]]:
        """Return `[epoch, value, seconds]` for each report."""
        rows = zip(self.epochs, self.scores, self.seconds, strict=False)
        return [[epoch, self.sign * score, seconds] for epoch, score, seconds in rows]

    def to_curve(self) -> Curve:
        count = len(self)
        values = self.sign * np.array(self.scores[:count])
        return Curve(np.array(self.epochs[:count]), values, np.array(self.seconds[:count]))

    def last_gain(self, index: int, min_delta: float = 0.0, *, relative: bool = False, first: int = 0) -> int:
        """Return the index of the last improvement by over `min_delta` from `first` to `index`, or -1."""
        if index < first:
            return -1
        gains = self._gain_indices.setdefault((min_delta, relative, first), [-1] * first)
        for current in range(len(gains), index + 1):
            last = gains[-1] if gains else -1
            score = self.scores[current]
            is_gain = last < 0 or score > add_min_delta(self.scores[last], min_delta, relative)
            gains.append(current if is_gain and math.isfinite(score) else last)
        return gains[index]

    def get_smoothed(self, window: int) -> History:
        """Return the medians of the last `window` reports. They are NaN until there are that many finite ones."""
        medians = self._smoothed.setdefault(window, History(self.sign))
        for index in range(len(medians), len(self)):
            recent = self.scores[max(0, index + 1 - window) : index + 1]
            median = float(np.median(recent)) if len(recent) == window else math.nan
            medians.add_report(self.epochs[index], self.sign * median, self.seconds[index])
        return medians

    def __setstate__(self, state: Any) -> None:
        vars(self).update(get_pickled_attributes(state))
        self._clear_caches()


def add_min_delta(score: float, min_delta: float, relative: bool) -> float:
    """Return the score that must be exceeded to improve on `score`."""
    return score + min_delta * (abs(score) if relative else 1.0)
