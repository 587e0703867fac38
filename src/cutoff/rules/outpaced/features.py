"""The inputs of the network.

The gap is the baseline score minus the run's best. Each feature is a distance in gaps, a count of runs or a ratio,
so all are invariant to scaling and shifting the metric. `benchmarks/fitting` fits the weights with this same code.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutoff.curve import FloatArray
from cutoff.rules.outpaced.peer_matrix import PeerMatrix, PeerStatistics
from cutoff.rules.outpaced.rung_statistics import RungStatistics
from cutoff.rules.outpaced.rungs import FINAL_RUNG, RUNGS_PER_DOUBLING
from cutoff.rules.outpaced.similarity import Similarity
from cutoff.rules.outpaced.trend import Trend

_MAX_PEER_COUNT = 200  # The largest sweep in fitting. The counts of a larger one are scaled down to it.
# Distances are linear up to about 1/10 of a gap, then logarithmic, and are clipped at 30 gaps.
_UNITS_PER_GAP = 10.0
_MAX_RATIO = 30.0
_RELATIVE_TOLERANCE = 1e-6
_MIN_GAP = 1e-200
_MIN_IMPROVEMENT_RATIO = 0.003


class FeatureInputs(NamedTuple):
    """The data of one comparison."""

    trend: Trend
    horizon: float
    is_horizon_estimated: bool  # Runs end before `max_epochs`.
    matrix: PeerMatrix
    peers: PeerStatistics
    rung: RungStatistics
    similarity: Similarity
    leader_column: int
    baseline_score: float
    peer_bests: FloatArray  # As of `trend.fraction`.
    peer_half_bests: FloatArray  # As of `trend.half_fraction`.


class Features(NamedTuple):
    """In the order of the weights. `a_over_b` is a difference, and `a_to_b` the logarithm of a ratio."""

    # Distances: the run's curve
    improvement: float
    previous_improvement: float
    total_improvement: float
    projected_improvement: float
    noise: float
    last_change: float
    drawdown: float
    # Distances: the run and the baseline against the peers
    score_over_leader: float
    score_over_top_three: float
    improvement_over_leader: float
    rung_best_over_score: float
    rung_spread: float
    final_spread: float
    baseline_over_median: float
    baseline_over_second_best: float
    # Distances: the curves of the leader and the top k peers
    leader_last_half_gain: float
    leader_last_quarter_gain: float
    leader_noise: float
    similar_peer_gain: float
    mean_gain: float
    gain_std: float
    next_recovered_gap: float
    final_recovered_gap: float
    # Logarithms of counts
    peer_count: float
    running_count: float
    complete_count: float
    ahead_count: float
    half_ahead_count: float
    ahead_and_faster_count: float
    ahead_of_leader_count: float
    # Ratios: the amount of data
    log_fraction: float
    inverse_report_count: float
    long_peer_count: float
    is_horizon_estimated: float
    horizon_to_leader: float
    horizon_to_mean: float
    max_horizon_to_mean: float
    # Ratios: the run's curve
    improvement_fraction: float
    relative_rate: float
    stale_fraction: float
    total_improvement_to_leader: float
    improvement_to_leader: float
    improvement_to_median: float
    deficit_to_spread: float
    deficit_to_recovered_gap: float
    # Ratios: the leader's curve
    leader_best_fraction: float
    leader_progress: float
    leader_gain_to_previous: float
    leader_gain_to_spread: float
    # Ratios: the reliability of the ranking
    peer_last_quarter_fraction: float
    past_inversion_rate: float
    next_inversion_rate: float
    final_inversion_rate: float
    latest_rise: float
    latest_onset: float
    # Ratios: hyperparameters
    params_explained_variance: float
    leader_similarity: float
    long_peer_similarity: float
    similar_peer_rank: float


FEATURE_NAMES = Features._fields
_DISTANCE_COUNT = FEATURE_NAMES.index("peer_count")


def compute_log_ratio(numerator: float, denominator: float, tolerance: float) -> float:
    """Return the logarithm of a ratio of two distances, smoothed to within a factor of about `_MAX_RATIO`."""
    smoothing = (numerator + denominator) / _MAX_RATIO + tolerance
    return math.log((numerator + smoothing) / (denominator + smoothing))


def encode_distances(distances: FloatArray, gap: float) -> FloatArray:
    """Return `distances` in gaps, on a clipped scale that is logarithmic for large ones."""
    scaled = distances * (_UNITS_PER_GAP / max(gap, _MIN_GAP))
    limit = _UNITS_PER_GAP * _MAX_RATIO
    return np.arcsinh(np.minimum(np.maximum(scaled, -limit), limit))


def _compute_log_count(mask: NDArray[np.bool_], scale: float) -> float:
    return math.log1p(scale * int(np.count_nonzero(mask)))  # Arithmetic on a numpy integer is five times slower.


def _project_improvement(trend: Trend) -> float:
    """Return the remaining improvement, if it decays in each doubling of the epochs as it did in the last."""
    decay = min(0.95, trend.improvement / trend.previous_improvement) if trend.previous_improvement > 0 else 0.95
    return trend.improvement * decay * (1 - math.pow(decay, -math.log2(trend.fraction))) / (1 - decay)


def compute_features(inputs: FeatureInputs, offset: float) -> FloatArray:
    """Return the features of the run with `offset` added to its scores, which must leave it below the baseline."""
    trend = inputs.trend
    peers = inputs.peers
    rung = inputs.rung
    best = trend.best + offset
    improvement = trend.improvement
    gap = inputs.baseline_score - best
    tolerance = _RELATIVE_TOLERANCE * gap + 1e-300
    count_scale = min(1.0, _MAX_PEER_COUNT / peers.peer_count)
    is_ahead = inputs.peer_bests >= best
    is_faster = inputs.peer_bests - inputs.peer_half_bests >= improvement - tolerance

    matrix = inputs.matrix
    leader = inputs.leader_column
    leader_best = float(inputs.peer_bests[leader])
    leader_final = float(matrix.bests[FINAL_RUNG, leader])
    leader_halfway = float(matrix.bests[FINAL_RUNG - RUNGS_PER_DOUBLING, leader])
    leader_gain = leader_final - leader_halfway
    leader_previous_gain = leader_halfway - float(matrix.bests[FINAL_RUNG - 2 * RUNGS_PER_DOUBLING, leader])
    leader_total = leader_final - float(matrix.first_scores[leader])
    leader_improvement = min(leader_best - float(inputs.peer_half_bests[leader]), leader_total)
    total_ratio = min(1.0, (trend.total_improvement + tolerance) / (leader_total + tolerance))
    recovered_gap = max(rung.past_inversions.max_recovered_gap, rung.next_inversions.max_recovered_gap)

    similar_peer_gain = 0.0
    long_peer_similarity = 0.0
    if inputs.similarity.explained_variance and len(rung.long_peer_indices):
        similarities = inputs.similarity.to_peers[rung.long_peer_indices]
        similar_peer_gain = float(similarities.dot(rung.gain_residuals) / (similarities.sum() + 0.1))
        long_peer_similarity = float(similarities[similarities.argmax()])

    features = Features(
        improvement=improvement,
        previous_improvement=trend.previous_improvement,
        total_improvement=trend.total_improvement,
        projected_improvement=_project_improvement(trend),
        noise=trend.noise,
        last_change=trend.last_change,
        drawdown=trend.drawdown,
        score_over_leader=best - leader_best,
        score_over_top_three=best - rung.top_three_min,
        improvement_over_leader=improvement - leader_improvement,
        rung_best_over_score=rung.best_score - best,
        rung_spread=rung.spread,
        final_spread=rung.final_spread,
        baseline_over_median=inputs.baseline_score - peers.median_score,
        baseline_over_second_best=inputs.baseline_score - rung.second_best_final,
        leader_last_half_gain=leader_gain,
        leader_last_quarter_gain=leader_final - float(matrix.bests[FINAL_RUNG - RUNGS_PER_DOUBLING // 2, leader]),
        leader_noise=float(matrix.noise[leader]),
        similar_peer_gain=similar_peer_gain,
        mean_gain=rung.mean_gain,
        gain_std=rung.gain_std,
        next_recovered_gap=rung.next_inversions.max_recovered_gap,
        final_recovered_gap=rung.final_inversions.max_recovered_gap,
        peer_count=math.log1p(count_scale * peers.peer_count),
        running_count=math.log1p(count_scale * peers.running_count),
        complete_count=math.log1p(count_scale * peers.complete_count),
        ahead_count=_compute_log_count(is_ahead, count_scale),
        half_ahead_count=_compute_log_count(inputs.peer_half_bests >= trend.half_best + offset, count_scale),
        ahead_and_faster_count=_compute_log_count(is_ahead & is_faster, count_scale),
        ahead_of_leader_count=_compute_log_count(inputs.peer_bests > leader_best, count_scale),
        log_fraction=math.log(trend.fraction),
        inverse_report_count=1 / trend.report_count,
        long_peer_count=math.log1p(len(rung.long_peer_indices)),
        is_horizon_estimated=1.0 * inputs.is_horizon_estimated,
        horizon_to_leader=compute_log_ratio(inputs.horizon, float(matrix.horizons[leader]), 0.0),
        horizon_to_mean=math.log(inputs.horizon / peers.mean_horizon),
        max_horizon_to_mean=math.log(peers.max_horizon / peers.mean_horizon),
        improvement_fraction=(improvement + tolerance) / (improvement + trend.previous_improvement + 2 * tolerance),
        relative_rate=trend.relative_rate,
        stale_fraction=trend.stale_fraction,
        total_improvement_to_leader=math.log(total_ratio + _MIN_IMPROVEMENT_RATIO),
        improvement_to_leader=compute_log_ratio(improvement, max(0.0, leader_improvement), tolerance),
        improvement_to_median=compute_log_ratio(improvement, rung.median_improvement, tolerance),
        deficit_to_spread=compute_log_ratio(max(0.0, rung.best_score - best), rung.spread, tolerance),
        deficit_to_recovered_gap=compute_log_ratio(max(0.0, leader_best - best), recovered_gap, tolerance),
        leader_best_fraction=math.log(max(0.01, float(matrix.best_fractions[leader]))),
        leader_progress=math.log(max(0.01, float(matrix.progress[leader]))),
        leader_gain_to_previous=compute_log_ratio(leader_gain, leader_previous_gain, tolerance),
        leader_gain_to_spread=compute_log_ratio(leader_gain, rung.final_spread, tolerance),
        peer_last_quarter_fraction=rung.last_quarter_fraction,
        past_inversion_rate=rung.past_inversions.rate,
        next_inversion_rate=rung.next_inversions.rate,
        final_inversion_rate=rung.final_inversions.rate,
        latest_rise=rung.latest_rise,
        latest_onset=rung.latest_onset,
        params_explained_variance=inputs.similarity.explained_variance,
        leader_similarity=float(inputs.similarity.to_peers[leader]),
        long_peer_similarity=long_peer_similarity,
        similar_peer_rank=inputs.similarity.log_rank_ratio,
    )
    vector = np.array(features[:], np.float64)  # numba converts only plain tuples.
    vector[:_DISTANCE_COUNT] = encode_distances(vector[:_DISTANCE_COUNT], gap)
    return vector
