"""The default rule of a run whose learning rate may still decay."""

import math
from dataclasses import dataclass, field

import numpy as np

from cutoff.curve import MAX_SCORE, FloatArray
from cutoff.rules.base import Progress, Verdict
from cutoff.rules.simple import Stalled
from cutoff.validation import validate_number

_MAX_SAMPLE_COUNT = 200  # Bounds the cost of a report.
_MIN_NOISE_MULTIPLE = 2.0
_MIN_LEARNED_FRACTION = 0.1  # Of the distance from `chance` to a perfect accuracy.
# The fractions of a run's total improvement that it must have lost: in any way, and in a steady decline.
_MIN_COLLAPSE_FRACTION = 0.25
_MIN_DECLINE_FRACTION = 0.05


@dataclass(frozen=True, repr=False)
class Unrecoverable(Stalled):
    """`Stalled`, except on a plateau that a decay of the learning rate could end.

    It stops a stalled run that never learned, has collapsed, or is steadily getting worse.

    Args:
        chance: The accuracy of guessing, if the metric is an accuracy. Otherwise learning counts from the first report.
    """

    chance: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chance is not None:
            validate_number("chance", self.chance, minimum=0, maximum=1)

    def _judge_smoothed(self, progress: Progress) -> Verdict | None:
        verdict = super()._judge_smoothed(progress)
        if verdict is None or not verdict.fires or self._is_unrecoverable(progress):
            return verdict
        return Verdict(fires=False, threshold=verdict.threshold)

    def _is_unrecoverable(self, progress: Progress) -> bool:
        history = progress.history
        best_index = history.last_gain(progress.at)
        best = min(history.scores[best_index], MAX_SCORE)
        first = next(filter(math.isfinite, history.scores))
        stalled_scores = _sample_stalled_scores(progress, best_index)
        if len(stalled_scores) < 2:
            return False
        margin = _MIN_NOISE_MULTIPLE * float(np.median(np.abs(np.diff(stalled_scores))))
        if self.chance is None:
            improvement = best - first
            has_learned = float(np.median(stalled_scores)) - first > margin
        else:
            improvement = best - self.chance
            is_constant = best == first and not margin  # As when the majority class is always predicted.
            has_learned = improvement > _MIN_LEARNED_FRACTION * (1 - self.chance) and not is_constant
        return not has_learned or _has_degraded(stalled_scores, best, improvement, margin)


def _sample_stalled_scores(progress: Progress, best_index: int) -> FloatArray:
    """Return evenly spaced finite scores after the best one, up to the judged report."""
    stride = 1 + (progress.at - best_index) // _MAX_SAMPLE_COUNT
    scores = np.array(progress.history.scores[progress.at : best_index : -stride])[::-1]
    return scores[np.isfinite(scores)].clip(-MAX_SCORE, MAX_SCORE)


def _has_degraded(stalled_scores: FloatArray, best: float, improvement: float, margin: float) -> bool:
    """Tell whether even the best recent score is worse by more than `margin`, which is the allowance for noise."""
    window = max(2, len(stalled_scores) // 3)
    recent_best = float(stalled_scores[-window:].max())
    drawdown = best - recent_best
    if drawdown > max(margin, _MIN_COLLAPSE_FRACTION * improvement):
        return True
    is_declining = float(np.median(stalled_scores[:window])) - recent_best > margin
    return is_declining and drawdown > _MIN_DECLINE_FRACTION * improvement
