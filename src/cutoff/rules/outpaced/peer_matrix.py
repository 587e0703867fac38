"""The peers as one column each, so that a run is compared with all of them in vectorized operations.

At a fraction of its horizon, a peer has the best score that it had reported by then, never a later one. A peer with
a longer horizon than the judged run's is aligned by epoch instead, because the same fraction gave it more epochs.
An ended peer keeps its final best. An empty column holds `ABSENT`, which is below every score.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutoff.curve import MAX_SCORE, FloatArray
from cutoff.rules.outpaced.rungs import FINAL_RUNG, RUNG_FRACTIONS
from cutoff.rules.peers import Peer

ABSENT = -4 * MAX_SCORE
_TOP_K = 20
_ROW_FRACTIONS = np.array((*RUNG_FRACTIONS, np.inf))
_ROUNDING_FACTOR = 1 + 1e-9


class PeerMatrix(NamedTuple):
    """The last axis is the peer. The first axis of the 2-D arrays is the rung, up to and including `FINAL_RUNG`."""

    bests: FloatArray  # Including the first report to reach the rung.
    previous_bests: FloatArray  # Excluding that report.
    report_fractions: FloatArray  # The fraction of the horizon at that report, or 0.
    first_scores: FloatArray
    progress: FloatArray  # The fraction trained, or 1 if the peer is complete.
    best_fractions: FloatArray  # The fraction at its best score.
    noise: FloatArray
    horizons: FloatArray
    running: FloatArray
    complete: FloatArray


class PeerStatistics(NamedTuple):
    """Aggregates over all peers. `top_k_indices` are the columns of those with the best scores."""

    peer_count: int
    running_count: float
    complete_count: float
    median_score: float
    mean_horizon: float
    max_horizon: float
    top_k_indices: NDArray[np.intp]


def compute_span(horizon: float) -> float:
    """Round `horizon` up by at most a fifth, so that a few matrices serve runs of many different lengths."""
    return math.pow(2.0, math.ceil(4 * math.log2(horizon)) / 4) * _ROUNDING_FACTOR


def create_matrix(width: int) -> PeerMatrix:
    return PeerMatrix(
        bests=np.full((FINAL_RUNG + 1, width), ABSENT),
        previous_bests=np.full((FINAL_RUNG + 1, width), ABSENT),
        report_fractions=np.zeros((FINAL_RUNG + 1, width)),
        first_scores=np.zeros(width),
        progress=np.zeros(width),
        best_fractions=np.zeros(width),
        noise=np.zeros(width),
        horizons=np.zeros(width),
        running=np.zeros(width),
        complete=np.zeros(width),
    )


def compute_late_noise(scores: FloatArray) -> float:
    """Return `trend.compute_noise` of the last half of `scores`, vectorized for long curves."""
    last_half = scores[(len(scores) - 1) // 2 :]
    excess_variation = float(np.abs(last_half[1:] - last_half[:-1]).sum() - abs(last_half[-1] - last_half[0]))
    return max(0.0, excess_variation) / max(1, len(last_half) - 1)


def write_column(matrix: PeerMatrix, column: int, peer: Peer, bests: FloatArray, span: float) -> None:
    """Write `peer` to a matrix for runs of about `span` epochs. `bests` is the cumulative maximum of its scores."""
    scores = peer.scores
    fractions = peer.epochs / min(peer.horizon, span)
    indices = np.searchsorted(fractions, _ROW_FRACTIONS)
    clipped_indices = np.minimum(indices, len(scores) - 1)
    matrix.bests[:, column] = bests[clipped_indices]
    matrix.previous_bests[:, column] = np.where(indices > 0, bests[indices - 1], ABSENT)
    matrix.report_fractions[:, column] = fractions[clipped_indices] * (indices == clipped_indices)
    matrix.noise[column] = compute_late_noise(scores)
    matrix.first_scores[column] = scores[0]
    matrix.progress[column] = 1.0 if peer.complete else min(1.0, fractions[-1])
    matrix.best_fractions[column] = min(1.0, fractions[scores.argmax()])
    matrix.horizons[column] = peer.horizon
    matrix.running[column] = peer.running
    matrix.complete[column] = peer.complete


def clear_column(matrix: PeerMatrix, column: int) -> None:
    matrix.bests[:, column] = ABSENT
    matrix.previous_bests[:, column] = ABSENT
    matrix.horizons[column] = 0.0
    matrix.running[column] = 0.0
    matrix.complete[column] = 0.0


def select_bests(matrix: PeerMatrix, width: int, rung: int, fraction: float) -> FloatArray:
    """Return each peer's best score as of a `fraction` that lies at or after `rung`."""
    is_reported = matrix.report_fractions[rung, :width] <= fraction * _ROUNDING_FACTOR
    return np.where(is_reported, matrix.bests[rung, :width], matrix.previous_bests[rung, :width])


def compute_peer_statistics(matrix: PeerMatrix, width: int) -> PeerStatistics:
    """Aggregate the first `width` columns, of which at least one must hold a peer."""
    finals = matrix.bests[FINAL_RUNG, :width]
    peer_count = int(np.count_nonzero(finals > ABSENT))
    sorted_finals = np.sort(finals)
    kth_score = sorted_finals[width - min(peer_count, _TOP_K)]
    top_indices = np.concatenate(((finals > kth_score).nonzero()[0], (finals == kth_score).nonzero()[0]))
    horizons = matrix.horizons[:width]
    return PeerStatistics(
        peer_count=peer_count,
        running_count=float(matrix.running[:width].sum()),
        complete_count=float(matrix.complete[:width].sum()),
        median_score=float(sorted_finals[width - peer_count + peer_count // 2]),
        mean_horizon=float(horizons.sum()) / peer_count,
        max_horizon=float(horizons[horizons.argmax()]),
        top_k_indices=top_indices[:_TOP_K],
    )
