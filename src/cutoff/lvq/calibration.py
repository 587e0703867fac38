"""Calibration of class probabilities by temperature scaling.

The probabilities are a softmax of the negative gaps, where a class's gap is its distance minus the smallest distance.
The inverse temperature depends on the nearest class and is fitted by log loss, so probabilities are scale-invariant
and the nearest class has the highest. Gaps in Euclidean distance fit better than gaps in squared distance. With two
classes the gap is the decision value instead, so that both rank samples identically.

On separable data the optimal inverse temperature is infinite. As in Platt scaling, labels are therefore smoothed: a
small fraction of each goes to the nearest incorrect class.
"""

import math

import numpy as np

from cutoff.lvq.dataset import Dataset, get_spaced_indices
from cutoff.lvq.initialization import OUTLIER_FACTOR
from cutoff.lvq.kernels.engine import rank_classes
from cutoff.lvq.kernels.jit import Floats, Ints

_MAX_ROWS = 1000
_MIN_VALIDATION_ROWS = 200  # A smaller validation set gives worse estimates than the biased training set.
_MAX_ITERATIONS = 20
_TOLERANCE = 0.1  # On the last step in log space, which leaves an error of about its square.
_MIN_LOG_INVERSE_TEMPERATURE = math.log(0.01)  # The argmax must match `predict`, even at chance accuracy.
_MAX_GAP = 1e6  # Keeps an outlier's gap finite, so that its zero weight removes it.
_CLASS_PRIOR_PRECISION = 2.0  # Of each class's log inverse temperature around the pooled estimate.


def select_calibration_set(training: Dataset, validation: Dataset | None) -> Dataset:
    dataset = validation if validation is not None and len(validation.labels) >= _MIN_VALIDATION_ROWS else training
    return dataset.select_rows(get_spaced_indices(len(dataset.labels), _MAX_ROWS))


def compute_probabilities(distances: Floats, is_squared: bool, inverse_temperatures: Floats | None) -> Floats:
    """Map distances (classes, rows) to probabilities (rows, classes). None selects an uncalibrated softmax."""
    if inverse_temperatures is None:
        _, margins = rank_classes(distances)
        logits = 0.01 * (margins - margins.max(axis=0))
    else:
        distances = _to_gap_metric(distances, is_squared)
        logits = distances.min(axis=0) - distances
        logits *= inverse_temperatures[rank_classes(distances)[0]]
    probabilities = np.exp(logits, out=logits)
    probabilities /= probabilities.sum(axis=0)
    return np.asarray(probabilities.T)


def fit_inverse_temperatures(distances: Floats, is_squared: bool, labels: Ints, weights: Floats | None) -> Floats:
    """Return one inverse temperature per class, from distances (classes, rows)."""
    n_classes, n_rows = distances.shape
    row_sums = distances.sum(axis=0)
    is_outlier = row_sums > OUTLIER_FACTOR ** (2 if is_squared else 1) * _compute_median(row_sums)
    distances = _to_gap_metric(distances, is_squared)
    nearest_classes = distances.argmin(axis=0)
    gaps = distances - distances.min(axis=0)
    correct_gaps = gaps[labels, np.arange(n_rows)]
    incorrect_gaps = np.where(np.arange(n_classes)[:, None] == labels, np.inf, gaps).min(axis=0)
    absolute_margins = np.maximum(correct_gaps, incorrect_gaps)
    unit = _compute_median(absolute_margins[absolute_margins > 0])
    if not 0 < unit < math.inf:
        return np.ones(n_classes)

    smoothing = 1 / (n_rows + 2)
    gaps = np.fmin(gaps / unit, _MAX_GAP)
    target_gaps = np.fmin(((1 - smoothing) * correct_gaps + smoothing * incorrect_gaps) / unit, _MAX_GAP)
    row_weights = ((labels >= 0) & ~is_outlier) * (1.0 if weights is None else weights / (weights.mean() or 1.0))
    observations = gaps, target_gaps, row_weights
    pooled = _fit_log_rates(*observations, groups=np.zeros(n_rows, np.intp), prior=np.ones(1), precision=1e-3)
    per_class = _fit_log_rates(*observations, nearest_classes, pooled.repeat(n_classes), _CLASS_PRIOR_PRECISION)
    return np.asarray(np.exp(per_class) / unit)


def _fit_log_rates(
    gaps: Floats, target_gaps: Floats, weights: Floats, groups: Ints, prior: Floats, precision: float
) -> Floats:
    """Fit each group's log inverse temperature by Fisher scoring. At the optimum, expected and target gaps match."""
    log_rates = prior
    for _ in range(_MAX_ITERATIONS):
        rates = np.exp(log_rates)
        odds = np.exp(gaps * -rates[groups])
        totals = odds.sum(axis=0)
        odds *= gaps
        expected_gaps = odds.sum(axis=0) / totals
        variances = np.einsum("ci,ci->i", odds, gaps) / totals - expected_gaps**2
        gradients = rates * np.bincount(groups, weights * (target_gaps - expected_gaps), len(prior))
        information = rates**2 * np.bincount(groups, weights * variances, len(prior))
        steps = (gradients + precision * (log_rates - prior)) / (information + precision)
        log_rates = np.maximum(log_rates - steps / np.maximum(abs(steps), 1.0), _MIN_LOG_INVERSE_TEMPERATURE)
        if abs(steps).max() < _TOLERANCE:
            break
    return log_rates


def _to_gap_metric(distances: Floats, is_squared: bool) -> Floats:
    return np.sqrt(distances) if is_squared and len(distances) > 2 else distances


def _compute_median(values: Floats) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0
