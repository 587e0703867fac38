"""The inputs of the network that judges runs which end by their own early stopping.

Such a run has no known length, so time is measured in doublings of its own epochs. Its curve is matched with those of
the best runs by score, by slope and by epoch x learning rate. As in `features`, distances are in gaps.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cutoff.curve import FloatArray
from cutoff.params import flatten_params
from cutoff.rules.outpaced.features import compute_log_ratio, encode_distances
from cutoff.rules.outpaced.peer_matrix import compute_late_noise

REFERENCE_COUNT = 5
_MAX_PEER_COUNT = 100  # The largest sweep in fitting.
_MAX_TIME_RATIO = 100.0
_RELATIVE_TOLERANCE = 1e-6
_CATCH_UP_MULTIPLE = 2.0  # Of the epochs that a run has trained, or of its time constant if that is longer.
_MIN_REPORT_COUNT = 3
_LOOKBACK_FRACTIONS = np.array([7 / 8, 3 / 4, 1 / 2, 1 / 4, 1 / 8])
# In order of precedence.
_LEARNING_RATE_NAMES = (
    *("learning_rate", "lr", "eta", "learning_rate_init", "eta0", "shrinkage_rate"),
    *("initial_learning_rate", "initial_lr", "base_lr", "max_lr"),
)


def find_learning_rate(params: Mapping[str, Any]) -> float | None:
    """Return the learning rate among `params`, if it has one of the usual names.

    >>> find_learning_rate({"optimizer": {"lr": 0.01}, "model__learning_rate": "constant"})
    0.01
    """
    numbers = {
        name.lower().replace("__", ".").replace("-", "_").rpartition(".")[2]: value
        for name, value in sorted(flatten_params(params).items())
        if isinstance(value, int | float) and 1e-100 < value < 1e100
    }
    return next((float(numbers[name]) for name in _LEARNING_RATE_NAMES if name in numbers), None)


class CurveProfile(NamedTuple):
    """A curve, prepared for lookups. `bests` is the cumulative maximum of `scores`."""

    epochs: FloatArray
    scores: FloatArray
    bests: FloatArray
    last_epoch: float
    best_epoch: float
    best: float
    noise: float
    learning_rate: float | None

    def get_best(self, epoch: float) -> float:
        return float(np.interp(epoch, self.epochs, self.bests))


def create_profile(epochs: FloatArray, scores: FloatArray, learning_rate: float | None) -> CurveProfile:
    best_index = scores.argmax()
    return CurveProfile(
        epochs=epochs,
        scores=scores,
        bests=np.maximum.accumulate(scores),
        last_epoch=float(epochs[-1]),
        best_epoch=float(epochs[best_index]),
        best=float(scores[best_index]),
        noise=compute_late_noise(scores),
        learning_rate=learning_rate,
    )


class Reference(NamedTuple):
    """A complete run. `max_improvements[k]` is its largest improvement in a doubling, over its last k + 1 reports."""

    profile: CurveProfile
    max_improvements: FloatArray

    def find_remaining_gain(self, improvement: float) -> float:
        """Return what the run gained after it last improved by `improvement` in a doubling of its epochs."""
        bests = self.profile.bests
        count_from_end = int(self.max_improvements.searchsorted(improvement))
        return self.profile.best - float(bests[max(0, len(bests) - 1 - count_from_end)])


def create_reference(profile: CurveProfile) -> Reference:
    improvements = profile.bests - np.interp(profile.epochs / 2, profile.epochs, profile.bests)
    return Reference(profile, np.maximum.accumulate(improvements[::-1]))


class ConvergenceInputs(NamedTuple):
    """The data of one comparison. `references` are the best complete runs, best first, and there is at least one."""

    run: CurveProfile
    max_epochs: float
    patience: float
    leader: CurveProfile
    is_leader_running: bool
    baseline_score: float
    references: Sequence[Reference]
    peer_count: int
    running_count: int
    complete_count: int


class ConvergenceFeatures(NamedTuple):
    """In the order of the weights. `a_over_b` is a difference, and `a_to_b` the logarithm of a ratio."""

    # Distances: the run's curve
    last_eighth_improvement: float
    last_quarter_improvement: float
    improvement: float
    previous_improvement: float
    earlier_improvement: float
    total_improvement: float
    mean_score_change: float
    exponential_projection: float
    linear_projection: float
    geometric_projection: float
    noise: float
    drawdown: float
    # Distances: the leader and the references
    score_over_leader: float
    score_over_rate_aligned_leader: float
    leader_improvement_at_score: float
    leader_last_half_gain: float
    leader_total_improvement: float
    leader_noise: float
    baseline_over_second_reference: float
    baseline_over_last_reference: float
    slope_aligned_mean_gain: float
    slope_aligned_max_gain: float
    rate_aligned_mean_gain: float
    rate_aligned_max_gain: float
    # Ratios
    peer_count: float
    running_count: float
    complete_count: float
    is_leader_running: float
    inverse_report_count: float
    stale_fraction: float
    stale_patience_fraction: float
    epoch_to_patience: float
    epoch_to_max_epochs: float
    epoch_to_leader_best_epoch: float
    epoch_to_leader_epoch_at_score: float
    epoch_to_reference_length: float
    rate_aligned_epoch_to_reference_length: float
    has_learning_rate: float
    rate_to_leader: float
    improvement_to_previous: float
    last_quarter_to_third_quarter: float
    improvement_to_total: float
    improvement_to_leader: float
    improvement_to_noise: float
    total_improvement_to_leader: float


CONVERGENCE_FEATURE_NAMES = ConvergenceFeatures._fields
_DISTANCE_COUNT = CONVERGENCE_FEATURE_NAMES.index("peer_count")


def compute_time_ratio(numerator: float, denominator: float) -> float:
    """Return the logarithm of a ratio of two durations, clipped to a factor of `_MAX_TIME_RATIO`."""
    if numerator >= _MAX_TIME_RATIO * denominator:
        return math.log(_MAX_TIME_RATIO)
    return math.log(max(1 / _MAX_TIME_RATIO, numerator / denominator))


def compute_speed_ratio(run: CurveProfile, other: CurveProfile) -> float:
    """Return the epochs of `other` that equal one of `run` by their learning rates, or 1 if either is unknown."""
    return run.learning_rate / other.learning_rate if run.learning_rate and other.learning_rate else 1.0


def can_catch_up(run: CurveProfile, gap: float, max_epochs: float) -> bool:
    """Tell whether a run is still improving, fast enough to close `gap`. Its first reports cannot rule that out."""
    if run.best_epoch < run.last_epoch:
        return False
    if len(run.epochs) < _MIN_REPORT_COUNT:
        return True
    slope = (run.best - run.get_best(0.75 * run.last_epoch)) / (0.25 * run.last_epoch)
    duration = _CATCH_UP_MULTIPLE * max(run.last_epoch, _estimate_time_constant(run))
    return slope * min(duration, max_epochs - run.last_epoch) >= gap * (1 - _RELATIVE_TOLERANCE)


def _estimate_time_constant(run: CurveProfile) -> float:
    """Return the epochs in which the slope falls by a factor of e, judging by the two halves of the curve."""
    half_duration = (run.last_epoch - float(run.epochs[0])) / 2
    middle_best = run.get_best(run.last_epoch - half_duration)
    first_improvement = middle_best - float(run.scores[0])
    second_improvement = run.best - middle_best
    if first_improvement <= second_improvement * (1 + _RELATIVE_TOLERANCE):
        return math.inf
    return half_duration / math.log(first_improvement / second_improvement) if second_improvement > 0 else 0.0


def _project_improvement(run: CurveProfile, max_epochs: float) -> float:
    """Return the improvement up to `max_epochs`, if it changes from each doubling to the next as it did last."""
    half_best = run.get_best(run.last_epoch / 2)
    improvement = run.best - half_best
    previous_improvement = half_best - run.get_best(run.last_epoch / 4)
    growth = improvement / previous_improvement if improvement < 2 * previous_improvement else 2.0
    doublings = max(0.0, math.log2(max_epochs / run.last_epoch))
    return improvement * (doublings if abs(growth - 1) < 1e-6 else growth * (growth**doublings - 1) / (growth - 1))


def compute_convergence_features(inputs: ConvergenceInputs, offset: float) -> FloatArray:
    """Return the features of the run with `offset` added to its scores, which must leave it below the baseline."""
    run = inputs.run
    leader = inputs.leader
    epoch = run.last_epoch
    best = run.best + offset
    gap = inputs.baseline_score - best
    tolerance = _RELATIVE_TOLERANCE * gap + 1e-300

    improvements = (run.best - np.interp(epoch * _LOOKBACK_FRACTIONS, run.epochs, run.bests)).tolist()
    last_eighth, last_quarter, last_half, last_two_doublings, last_three_doublings = improvements
    third_quarter = max(0.0, last_half - last_quarter)
    previous_improvement = max(0.0, last_two_doublings - last_half)
    total_improvement = run.best - float(run.scores[0])
    decay = min(0.97, last_quarter / (third_quarter + tolerance))
    window = max(1, len(run.scores) // 4)
    recent_scores = run.scores[-2 * window :]
    stale_epochs = epoch - run.best_epoch

    leader_index = min(int(leader.bests.searchsorted(best - tolerance)), len(leader.bests) - 1)
    leader_epoch = float(leader.epochs[leader_index])
    leader_improvement = max(0.0, float(leader.bests[leader_index]) - leader.get_best(leader_epoch / 2))
    leader_total = leader.best - float(leader.scores[0])
    leader_speed_ratio = compute_speed_ratio(run, leader)

    profiles = [reference.profile for reference in inputs.references]
    aligned_epochs = [epoch * compute_speed_ratio(run, profile) for profile in profiles]
    aligned = list(zip(profiles, aligned_epochs, strict=True))
    rate_aligned_gains = [profile.best - profile.get_best(aligned_epoch) for profile, aligned_epoch in aligned]
    rate_aligned_ratios = [compute_time_ratio(aligned_epoch, profile.last_epoch) for profile, aligned_epoch in aligned]
    slope_aligned_gains = [reference.find_remaining_gain(last_half - tolerance) for reference in inputs.references]
    count = len(profiles)
    count_scale = min(1.0, _MAX_PEER_COUNT / inputs.peer_count)

    features = ConvergenceFeatures(
        last_eighth_improvement=last_eighth,
        last_quarter_improvement=last_quarter,
        improvement=last_half,
        previous_improvement=previous_improvement,
        earlier_improvement=last_three_doublings - last_two_doublings,
        total_improvement=total_improvement,
        mean_score_change=float((recent_scores[-window:] - recent_scores[:window]).sum()) / window,
        exponential_projection=last_quarter * decay / (1 - decay),
        linear_projection=4 * last_quarter * min(_MAX_TIME_RATIO, inputs.max_epochs / epoch - 1),
        geometric_projection=_project_improvement(run, inputs.max_epochs),
        noise=run.noise,
        drawdown=run.best - float(run.scores[-1]),
        score_over_leader=best - leader.get_best(epoch),
        score_over_rate_aligned_leader=best - leader.get_best(epoch * leader_speed_ratio),
        leader_improvement_at_score=leader_improvement,
        leader_last_half_gain=leader.best - leader.get_best(leader.best_epoch / 2),
        leader_total_improvement=leader_total,
        leader_noise=leader.noise,
        baseline_over_second_reference=inputs.baseline_score - profiles[min(1, count - 1)].best,
        baseline_over_last_reference=inputs.baseline_score - profiles[-1].best,
        slope_aligned_mean_gain=sum(slope_aligned_gains) / count,
        slope_aligned_max_gain=max(slope_aligned_gains),
        rate_aligned_mean_gain=sum(rate_aligned_gains) / count,
        rate_aligned_max_gain=max(rate_aligned_gains),
        peer_count=math.log1p(count_scale * inputs.peer_count),
        running_count=math.log1p(count_scale * inputs.running_count),
        complete_count=math.log1p(count_scale * inputs.complete_count),
        is_leader_running=float(inputs.is_leader_running),
        inverse_report_count=1 / len(run.scores),
        stale_fraction=stale_epochs / epoch,
        stale_patience_fraction=min(1.0, stale_epochs / inputs.patience) if inputs.patience else 0.0,
        epoch_to_patience=compute_time_ratio(epoch, inputs.patience),
        epoch_to_max_epochs=math.log(max(0.05, epoch / inputs.max_epochs)),
        epoch_to_leader_best_epoch=compute_time_ratio(epoch, leader.best_epoch),
        epoch_to_leader_epoch_at_score=compute_time_ratio(epoch, leader_epoch),
        epoch_to_reference_length=sum(compute_time_ratio(epoch, profile.last_epoch) for profile in profiles) / count,
        rate_aligned_epoch_to_reference_length=sum(rate_aligned_ratios) / count,
        has_learning_rate=float(bool(run.learning_rate and leader.learning_rate)),
        rate_to_leader=compute_time_ratio(leader_speed_ratio, 1.0),
        improvement_to_previous=compute_log_ratio(last_half, previous_improvement, tolerance),
        last_quarter_to_third_quarter=compute_log_ratio(last_quarter, third_quarter, tolerance),
        improvement_to_total=compute_log_ratio(last_half, total_improvement, tolerance),
        improvement_to_leader=compute_log_ratio(last_half, leader_improvement, tolerance),
        improvement_to_noise=compute_log_ratio(last_half, run.noise, tolerance),
        total_improvement_to_leader=compute_log_ratio(total_improvement, leader_total, tolerance),
    )
    vector = np.array(features)
    vector[:_DISTANCE_COUNT] = encode_distances(vector[:_DISTANCE_COUNT], gap)
    return vector
