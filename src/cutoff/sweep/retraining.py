"""Inference: whether a configuration that is trained again from its first epoch reproduces its earlier curve.

Evidence: the distance between the two curves, against their noise.
Effect: until it does, its generation is not compared with the earlier ones.
"""

import numpy as np

from cutoff.curve import FloatArray
from cutoff.record import RunRecord
from cutoff.rules.outpaced.trend import compute_noise
from cutoff.score import compute_score
from cutoff.state import RunState
from cutoff.sweep.index import RunIndex
from cutoff.sweep.peers import PeerTracker

# The curves may differ by the noise of their difference, and by this fraction of their distance from a perfect score.
_MAX_SHIFT_FRACTION = 0.01
# Fewer reports show nothing of the noise, and can agree by chance. They must be equal but for rounding.
_MIN_REPORT_COUNT = 3
_ROUNDING_FRACTION = 1e-5
# Before this fraction of the horizon, curves can agree only because neither has started to learn.
_MIN_HORIZON_FRACTION = 0.25


def is_comparable(new: RunRecord, old: RunRecord) -> bool:
    """Tell whether `new` has trained far enough for `is_reproduced`."""
    min_epoch = min(old.history.last_epoch, _MIN_HORIZON_FRACTION * (new.max_epochs or 0.0))
    is_long_enough = len(new.history) >= min(_MIN_REPORT_COUNT, len(old.history))
    has_ended = new.state not in (RunState.RUNNING, RunState.ABORTED)
    return has_ended or (is_long_enough and new.history.last_epoch >= min_epoch)


def is_reproduced(new: RunRecord, old: RunRecord) -> bool:
    """Compare the later half of the epochs that both curves cover."""
    new_score = compute_score(new)
    old_score = compute_score(old)
    if new_score is None or old_score is None:
        return new.state is old.state is RunState.DIVERGED
    is_shared = (new_score.epochs >= old_score.epochs[0]) & (new_score.epochs <= old_score.epochs[-1])
    epochs = new_score.epochs[is_shared]
    if not len(epochs):
        return False
    old_scores = np.interp(epochs, old_score.epochs, old_score.scores)
    differences = new_score.scores[is_shared] - old_scores
    shift = abs(float(differences[(len(epochs) - 1) // 2 :].mean()))
    headroom = _compute_headroom(old_scores, new.history.sign)
    if len(epochs) < _MIN_REPORT_COUNT:
        return shift <= _ROUNDING_FRACTION * headroom
    return shift <= compute_noise(differences.tolist()) + _MAX_SHIFT_FRACTION * headroom


def _compute_headroom(scores: FloatArray, sign: float) -> float:
    last = float(scores[-1])
    perfect = next((limit for limit in (1.0, 100.0) if sign > 0 and limit / 2 < last <= limit), 0.0)
    return abs(perfect - last)


def find_result(previous: RunRecord, index: RunIndex) -> RunRecord | None:
    """Return the attempt that a retraining is expected to reproduce. It was neither interrupted nor excluded."""
    result = index.lineage.find_standing_result(previous) or previous
    has_ended = result.state not in (RunState.RUNNING, RunState.ABORTED) and len(result.history) > 0
    return result if has_ended and index.get_exclusion_reason(result) is None else None


def was_winner(old: RunRecord, index: RunIndex, tracker: PeerTracker) -> bool:
    """Tell whether a result leads the sweep, other than because better ones of its generation have been replaced."""
    score = compute_score(old)
    if score is None or not (old.is_complete and tracker.is_leader(old)):
        return False
    rivals = (run for run in index.records.values() if run.generation == old.generation and run.name != old.name)
    scores = (compute_score(run) for run in rivals if run.is_complete and not index.is_current(run))
    return old.repeat is not None or all(other.trusted_score <= score.trusted_score for other in scores if other)
