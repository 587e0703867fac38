"""Inference: which scores of a curve are outliers, and which cannot be real.

Evidence: a report, or a pair of them, is far above the rest of the curve, measured in the curve's typical steps.
Effect: it sets no threshold. `detect_outliers` is limited to what numba compiles, for `benchmarks/fitting`.

Evidence that a score cannot be real: it is perfect, as an empty validation set makes it, or beyond the metric's range,
while the rest of the curve never comes close. Effect: it is no result either.
"""

import numpy as np
from numpy.typing import NDArray

from cutoff.curve import FloatArray
from cutoff.metric import infer_mode, is_accuracy, is_unbounded

MIN_REPORT_COUNT = 5
_MIN_STEPS_ABOVE = 10.0
_LOOKBACK_COUNT = 6
# A score is perfect if its distance from the bound is at most this fraction of that of the rest of the curve.
_PERFECT_FRACTION = 1e-4
_NEAR_PERFECT_DISTANCE = 1e-5
_MIN_IMPERFECT_COUNT = 3
_MAX_STEPS_TO_PERFECT = 3.0


def detect_outliers(scores: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the scores that are far above the rest."""
    no_outliers = np.zeros(len(scores), np.bool_)
    if len(scores) < MIN_REPORT_COUNT:
        return no_outliers
    max_count = 1 if len(scores) < 8 else max(2, len(scores) // 8)
    highest = np.sort(scores)[-max_count - 1 :]
    gaps = highest[1:] - highest[:-1]
    widest = int(gaps.argmax())
    is_above = scores > highest[widest]
    if is_above[-1] and is_above[-2]:
        return no_outliers
    first = int(is_above.argmax())
    step = _compute_typical_step(scores[~is_above], max(0, first - _LOOKBACK_COUNT))
    if gaps[widest] <= _MIN_STEPS_ABOVE * step * min(2, max_count - widest):
        return no_outliers
    is_plateau = (is_above[2:] & is_above[1:-1] & is_above[:-2]).any()
    # After a real peak the decline continues. After an outlier the curve returns to its level at once.
    later = scores[first:][~is_above[first:]]
    is_peak = len(later) > 1 and _MIN_STEPS_ABOVE / 2 * (later[0] - later[1]) > highest[-1] - later[0]
    return no_outliers if is_plateau or is_peak else is_above


def _compute_typical_step(scores: FloatArray, start: int) -> float:
    """Return the median change from `start` on, or else the smallest earlier one, which is the metric's resolution."""
    steps = np.abs(scores[1:] - scores[:-1])
    later = np.sort(steps[start:][steps[start:] > 0])
    if len(later):
        return float(later[len(later) // 2])
    return float(steps[steps > 0].min()) if steps.any() else 0.0


def detect_invalid_scores(scores: FloatArray, best: int, sign: float, monitor: str | None) -> NDArray[np.bool_] | None:
    """Return a mask of the scores that cannot be real, or None if there are none. `best` indexes the highest."""
    peak = float(scores[best])
    bound = 0.0 if sign < 0 else 1.0 if peak < 1.0 + _NEAR_PERFECT_DISTANCE or np.median(scores) <= 1.0 else 100.0
    if peak < bound - _NEAR_PERFECT_DISTANCE:
        return None
    is_perfect = scores >= bound - _NEAR_PERFECT_DISTANCE
    rest = scores[~is_perfect]
    if len(rest) < _MIN_IMPERFECT_COUNT or (sign > 0 and is_unbounded(monitor)):
        return None
    if peak > bound + _NEAR_PERFECT_DISTANCE:
        is_impossible = scores > bound + _NEAR_PERFECT_DISTANCE
        is_bounded = is_accuracy(monitor) if sign > 0 else infer_mode(monitor or "") == "min"
        return is_impossible if is_bounded and detect_outliers(scores)[is_impossible].all() else None
    gap = bound - float(rest.max())
    is_sustained = is_perfect[-2:].all() and "loss" not in (monitor or "").lower()  # A rate can stay perfect.
    if is_sustained or bound - float(scores[is_perfect].min()) > _PERFECT_FRACTION * gap:
        return None
    return is_perfect if gap > _MAX_STEPS_TO_PERFECT * _compute_reachable_step(rest, sign) else None


def _compute_reachable_step(scores: FloatArray, sign: float) -> float:
    """Return how far a metric can jump to its bound. Only one that counts samples can get there by its noise."""
    levels = np.unique(scores)
    resolution = float(np.diff(levels).min()) if len(levels) > 1 else 0.0
    is_discrete = sign > 0 or len(levels) < len(scores)
    noise = _compute_typical_step(scores, 0) if is_discrete else 0.0
    return max(resolution, noise, float(levels[-1] - levels[0]) / 100)
