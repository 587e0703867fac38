"""How reliable the ranking of the top k peers is at one rung, and how much they improve after it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutoff.curve import FloatArray
from cutoff.rules.outpaced.peer_matrix import PeerMatrix
from cutoff.rules.outpaced.rungs import FINAL_RUNG, RUNG_FRACTIONS, RUNGS_PER_DOUBLING

# The inversion rate is shrunk towards a prior that has the weight of this many pairs.
_PRIOR_INVERSION_RATE = 0.25
_PRIOR_PAIR_COUNT = 2.0
# The fractions of a run's total improvement that define its onset and its rise.
_ONSET_FRACTION = 0.02
_RISE_FRACTION = 0.3


class RankInversions(NamedTuple):
    """The fraction of pairs whose order changed between two rungs, and the largest gap within such a pair."""

    rate: float
    max_recovered_gap: float


class RungStatistics(NamedTuple):
    """Independent of the judged run. Long peers trained at least twice as far as the rung, or to completion."""

    past_inversions: RankInversions  # From half of the rung's fraction to the rung.
    next_inversions: RankInversions  # From the rung to twice its fraction, among long peers.
    final_inversions: RankInversions  # From the rung to the end, among complete peers.
    best_score: float
    spread: float  # The best score minus the median, at the rung.
    final_spread: float  # The same for the final scores.
    second_best_final: float
    median_improvement: float
    long_peer_indices: NDArray[np.intp]
    mean_gain: float  # Of the long peers, after the rung.
    gain_residuals: FloatArray
    gain_std: float
    last_quarter_fraction: float  # The part of the improvement in the last half that came in the last quarter.
    top_three_min: float  # The lowest score at the rung of the three peers with the best final scores.
    latest_rise: float
    latest_onset: float


def compute_rank_inversions(earlier: FloatArray, later: FloatArray) -> RankInversions:
    count = len(earlier)
    inversion_count = 0
    max_recovered_gap = 0.0
    if count > 1:
        gaps = earlier.reshape(1, count) - earlier.reshape(count, 1)
        recovered_gaps = gaps * (later.reshape(count, 1) > later.reshape(1, count))
        inversion_count = int(np.count_nonzero(recovered_gaps > 0))
        max_recovered_gap = float(recovered_gaps.max())
    pair_count = count * (count - 1) / 2
    rate = (inversion_count + _PRIOR_INVERSION_RATE * _PRIOR_PAIR_COUNT) / (pair_count + _PRIOR_PAIR_COUNT)
    return RankInversions(rate, max_recovered_gap)


def _count_doublings_until(improvements: FloatArray, fraction: float, rung: int) -> float:
    """Return the doublings from `rung` until every peer has a `fraction` of its total improvement, from -3 to 3."""
    pending_counts = (improvements < fraction * improvements[FINAL_RUNG]).sum(axis=1)
    return max(-3.0, min(3.0, (int(np.count_nonzero(pending_counts)) - 1 - rung) / RUNGS_PER_DOUBLING))


def compute_rung_statistics(matrix: PeerMatrix, top_k_indices: NDArray[np.intp], rung: int) -> RungStatistics:
    bests = matrix.bests[:, top_k_indices]
    progress = matrix.progress[top_k_indices]
    scores = bests[rung]
    half_scores = bests[rung - RUNGS_PER_DOUBLING]
    next_scores = bests[min(FINAL_RUNG, rung + RUNGS_PER_DOUBLING)]
    finals = bests[FINAL_RUNG]
    has_reached = progress >= RUNG_FRACTIONS[rung]
    is_long = progress >= min(1.0, 2 * RUNG_FRACTIONS[rung])
    is_complete = progress >= 1.0
    gains = (finals - scores)[is_long]
    mean_gain = float(gains.sum()) / max(1, len(gains))
    gain_residuals = gains - mean_gain
    sorted_scores = np.sort(scores)
    sorted_finals = np.sort(finals)
    last_half_gain = (scores - half_scores)[has_reached].sum()
    last_quarter_gain = (scores - bests[rung - RUNGS_PER_DOUBLING // 2])[has_reached].sum()
    last_quarter_fraction = float(last_quarter_gain / last_half_gain) if last_half_gain > 0 else 0.5
    improvements = (bests - matrix.first_scores[top_k_indices])[:, is_long]
    return RungStatistics(
        past_inversions=compute_rank_inversions(half_scores[has_reached], scores[has_reached]),
        next_inversions=compute_rank_inversions(scores[is_long], next_scores[is_long]),
        final_inversions=compute_rank_inversions(scores[is_complete], finals[is_complete]),
        best_score=float(sorted_scores[-1]),
        spread=float(sorted_scores[-1] - sorted_scores[(len(scores) - 1) // 2]),
        final_spread=float(sorted_finals[-1] - sorted_finals[(len(finals) - 1) // 2]),
        second_best_final=float(sorted_finals[max(0, len(finals) - 2)]),
        median_improvement=float(np.sort(scores - half_scores)[len(scores) // 2]),
        long_peer_indices=top_k_indices[is_long],
        mean_gain=mean_gain,
        gain_residuals=gain_residuals,
        gain_std=math.sqrt(gain_residuals.dot(gain_residuals) / max(1, len(gains))),
        last_quarter_fraction=last_quarter_fraction,
        top_three_min=float(scores[finals >= sorted_finals[max(0, len(finals) - 3)]].min()),
        latest_rise=_count_doublings_until(improvements, _RISE_FRACTION, rung),
        latest_onset=_count_doublings_until(improvements, _ONSET_FRACTION, rung),
    )
