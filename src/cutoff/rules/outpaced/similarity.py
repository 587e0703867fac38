"""The similarity of a run's hyperparameters to those of its peers.

Only hyperparameters with a significant effect on the ranking are used, so constant, missing and irrelevant ones
change nothing. A value is a number, or a multiple of `CATEGORY_CODE` for a category or a missing value.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutoff.curve import FloatArray
from cutoff.rules.outpaced.peer_matrix import ABSENT

CATEGORY_CODE = -1e200
MISSING_CODE = 2 * CATEGORY_CODE
_MAX_RELEVANT_PARAMS = 5
_MIN_SAMPLE_SIZE = 8
_BIN_COUNT = 3
_MAX_DISTANCE = 0.5  # Between two quantiles. It is also the distance between two categories.
_KERNEL_DECAY = 8.0


class Relevance(NamedTuple):
    """The indices of the relevant hyperparameters, their weights, and a row of sorted sample values for each."""

    indices: NDArray[np.intp]
    weights: FloatArray
    sorted_values: FloatArray
    explained_variance: float


class Similarity(NamedTuple):
    explained_variance: float  # The fraction of the variance of the ranks that the hyperparameters explain.
    to_peers: FloatArray  # From 0 to 1, for each column of the matrix.
    log_rank_ratio: float  # The mean cubed rank of similar peers, relative to that of all peers.


def compute_sample_size(ended_count: int) -> int:
    """Return how many ended runs to compute relevance from. It grows in steps, so that recomputation is rare."""
    if ended_count < _MIN_SAMPLE_SIZE:
        return 0
    size = _MIN_SAMPLE_SIZE
    while size + size // 4 <= ended_count:
        size += size // 4
    return size


def _compute_midranks(sample: FloatArray, values: FloatArray) -> FloatArray:
    return (np.searchsorted(sample, values) + np.searchsorted(sample, values, side="right")) / (2 * len(sample))


def compute_quantiles(sample: FloatArray, values: FloatArray) -> FloatArray:
    """Map numbers to their quantiles among the numbers of a sorted `sample`, and categories to negative integers."""
    category_count = int(np.searchsorted(sample, CATEGORY_CODE / 2))
    quantiles = _compute_midranks(sample[min(category_count, len(sample) - 1) :], values)
    return np.where(values < CATEGORY_CODE / 2, values / -CATEGORY_CODE, quantiles)


def compute_relevance(values: FloatArray, scores: FloatArray) -> Relevance:
    """Weight each row of hyperparameter `values` by a Kruskal-Wallis test of the runs' `scores` across its bins."""
    param_count, run_count = values.shape
    ranks = _compute_midranks(np.sort(scores), scores) - 0.5
    sum_of_squares = (ranks**2).sum() + 1e-12
    z_scores = np.full(param_count, -np.inf)
    explained = np.zeros(param_count)
    sorted_values = np.sort(values)
    for row in range(param_count):
        quantiles = compute_quantiles(sorted_values[row], values[row])
        bins = np.where(quantiles < 0, quantiles, np.floor(quantiles * _BIN_COUNT))
        bin_indices = np.searchsorted(np.sort(bins), bins)
        bin_sizes = np.bincount(bin_indices)
        degrees = int(np.count_nonzero(bin_sizes)) - 1
        if degrees:
            eta_squared = (np.bincount(bin_indices, ranks) ** 2 / np.maximum(bin_sizes, 1)).sum() / sum_of_squares
            variance = 2 / (9 * degrees)  # Of the Wilson-Hilferty approximation, which maps chi-squared to normal.
            z_scores[row] = ((eta_squared * (run_count - 1) / degrees) ** (1 / 3) - 1 + variance) / math.sqrt(variance)
            explained[row] = eta_squared - degrees / (run_count - 1)
    test_count = int(np.count_nonzero(z_scores > -np.inf))
    explained *= z_scores > math.sqrt(2 * math.log(2 + test_count))
    indices = np.argsort(-explained, kind="mergesort")[:_MAX_RELEVANT_PARAMS]
    indices = indices[explained[indices] > 0]
    total = float(explained[indices].sum())
    return Relevance(indices, explained[indices] / total, sorted_values[indices], min(1.0, total))


def compute_similarity(
    quantiles: FloatArray, peer_quantiles: FloatArray, relevance: Relevance, finals: FloatArray, top_k: NDArray[np.intp]
) -> Similarity:
    """Compare a run's `quantiles` with `peer_quantiles`, which has a row for each relevant hyperparameter."""
    distances = np.zeros(len(finals))
    for row in range(len(quantiles)):
        distances += relevance.weights[row] * np.minimum(np.abs(peer_quantiles[row] - quantiles[row]), _MAX_DISTANCE)
    is_present = finals > ABSENT
    to_peers = np.exp(-_KERNEL_DECAY * distances) * is_present
    cubed_ranks = _compute_midranks(np.sort(finals[top_k]), finals[top_k]) ** 3
    mean = cubed_ranks.sum() / int(np.count_nonzero(is_present))
    weighted_mean = ((to_peers[top_k] * cubed_ranks).sum() + 0.2 * mean) / (to_peers.sum() + 0.2)
    return Similarity(relevance.explained_variance, to_peers, math.log(weighted_mean / mean))


def create_zero_similarity(width: int) -> Similarity:
    return Similarity(explained_variance=0.0, to_peers=np.zeros(width), log_rank_ratio=0.0)
