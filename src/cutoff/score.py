"""The one definition of a run's best value. `Run`, the rules, `Sweep.best`, status and plots all use it.

An outlier sets no threshold. It is left out of the best value only if it cannot be real.
"""

from typing import NamedTuple

import numpy as np

from cutoff.curve import MAX_SCORE, FloatArray
from cutoff.outliers import detect_invalid_scores, detect_outliers
from cutoff.record import RunRecord


class RunScore(NamedTuple):
    """`epochs` and `scores` are the reports that may set a threshold, and `trusted_score` is the best of them."""

    epochs: FloatArray
    scores: FloatArray
    trusted_score: float
    best_score: float
    best_epoch: float
    invalid_epochs: tuple[float, ...] = ()
    is_suspicious: bool = False  # The best score is an outlier.


def compute_score(record: RunRecord) -> RunScore | None:
    """Return the score that ranks a run, or None before its first finite value."""
    history = record.history
    count = len(history)
    scores = clipped = np.array(history.scores[:count])
    epochs = np.array(history.epochs[:count])
    if not np.abs(scores).max(initial=0.0) <= MAX_SCORE:
        epochs = epochs[np.isfinite(scores)]
        scores = scores[np.isfinite(scores)]
        clipped = scores.clip(-MAX_SCORE, MAX_SCORE)
    if not len(scores):
        return None

    invalid_epochs: tuple[float, ...] = ()
    best = int(scores.argmax())
    if (is_invalid := detect_invalid_scores(clipped, best, history.sign, record.monitor)) is not None:
        invalid_epochs = tuple(epochs[is_invalid].tolist())
        epochs, scores, clipped = (array[~is_invalid] for array in (epochs, scores, clipped))
        best = int(scores.argmax())
    if record.rank_by == "last":
        clipped = np.minimum(clipped, clipped[-1])
        return RunScore(epochs, clipped, float(clipped[-1]), float(scores[-1]), float(epochs[-1]), invalid_epochs)

    best_result = float(scores[best]), float(epochs[best]), invalid_epochs
    is_outlier = detect_outliers(clipped)
    if not np.count_nonzero(is_outlier):
        return RunScore(epochs, clipped, float(clipped[best]), *best_result)
    trusted = clipped[~is_outlier]
    return RunScore(
        epochs[~is_outlier], trusted, float(trusted.max()), *best_result, is_suspicious=best + 1 < len(scores)
    )
