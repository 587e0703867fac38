"""The initial state of a fit: prototypes, matrices, and the data scale that determines the default step sizes.

An outlier's cost is bounded, so training is robust to it. A mean is not: one outlier can initialize a prototype so far
from its class that its gradient vanishes. A mean far from its class's median is therefore recomputed without outliers.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike

from cutoff.errors import ParameterError
from cutoff.lvq.dataset import Dataset, get_spaced_indices
from cutoff.lvq.kernels.jit import Floats, Ints, as_read_only
from cutoff.lvq.kernels.unpadded import sum_by_class
from cutoff.lvq.validation import validate_option
from cutoff.validation import validate_integer

OUTLIER_FACTOR = 10.0  # A row is an outlier beyond this multiple of the median distance.

_MEDIAN_SAMPLE_SIZE = 31
_VARIANCE_SAMPLE_SIZE = 512
_INITIAL_NOISE = 1e-4
_MAX_MATRIX_VALUES = 200_000_000
_EFFECTIVE_FEATURE_COUNT = 8  # A learned metric may converge to so few features, and steps must remain stable there.


class Scale(NamedTuple):
    """The units of the default steps. The cost is scale-invariant, so a gradient shrinks as its unit grows."""

    feature: float  # The within-class standard deviation of the median feature.
    prototype: float  # The unit of prototype updates: about the distance from a sample to its class mean.
    matrix: float  # The smallest norm of a matrix; 0 without matrices.
    matrix_size: int  # The number of values in a matrix.
    slope: float  # The activation's maximum derivative.
    weights: Floats  # The sample weights.

    def make_step_size(self, prototype_step: float, matrix_step: float) -> float | Floats:
        """Return both steps, or only the first if the model has no matrices."""
        return np.array([prototype_step, matrix_step]) if self.matrix else float(prototype_step)


def compute_class_means(dataset: Dataset) -> Floats:
    """Missing values are skipped. If a class has no value for a feature, it takes the overall mean."""
    counts = np.bincount(dataset.labels)[:, None]
    order = dataset.labels.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")  # A radix sort.
    offsets = counts.cumsum(axis=0) - counts
    indices = order[offsets + np.arange(_MEDIAN_SAMPLE_SIZE) * counts // _MEDIAN_SAMPLE_SIZE]  # Rows may repeat.
    subsample = dataset.data[indices].astype(np.float64)  # (classes, rows, features)
    middle = (~np.isnan(subsample)).sum(axis=1, keepdims=True) // 2  # NaN sorts last.
    medians = np.ascontiguousarray(np.take_along_axis(np.sort(subsample, axis=1), middle, axis=1)[:, 0])
    spreads = _compute_nonzero_medians(_square_differences(subsample, medians[:, None]).sum(axis=-1))
    means = _compute_trimmed_means(dataset, medians, thresholds=np.full(len(medians), np.inf))
    is_skewed = _square_differences(means, medians).sum(axis=-1) > spreads / 4
    if not is_skewed.any():
        return means
    return _compute_trimmed_means(dataset, medians, np.where(is_skewed, OUTLIER_FACTOR**2 * spreads, np.inf))


def _compute_trimmed_means(dataset: Dataset, centers: Floats, thresholds: Floats) -> Floats:
    """Average the rows whose squared distance from their class's center is at most its threshold."""
    weights = as_read_only(dataset.get_dense_weights())
    sums = np.zeros(centers.shape)
    totals = np.zeros(centers.shape)
    sum_by_class(as_read_only(dataset.data), dataset.labels, weights, centers, thresholds, sums, totals)
    if totals.all():
        return sums / totals
    overall_mean = np.nan_to_num(sums.sum(axis=0) / totals.sum(axis=0))
    return np.where(totals > 0, sums / totals, overall_mean)


def _square_differences(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.fmax((a - b) ** 2, 0.0))  # fmax maps NaN to zero.


def _compute_nonzero_medians(values: Floats) -> Floats:
    """Return the median of each row's positive values, or infinity if it has none."""
    middle = ((values == 0).sum(axis=1) + values.shape[1] - 1) // 2
    medians = np.sort(values, axis=1)[np.arange(len(values)), middle]
    return np.where(medians > 0, medians, np.inf)


def estimate_scale(dataset: Dataset, means: Floats, matrices: Floats, slope: float) -> Scale:
    variances = _estimate_variances(dataset, means)
    median_variance = float(variances[len(variances) // 2])
    total_variance = float(variances.sum())
    if len(matrices):
        total_variance = min(total_variance, _EFFECTIVE_FEATURE_COUNT * median_variance)
    norms = np.sqrt(np.einsum("mrd,mrd->m", matrices, matrices))
    return Scale(
        feature=math.sqrt(median_variance),
        prototype=math.sqrt(total_variance),
        matrix=float(norms.min()) if len(matrices) else 0.0,
        matrix_size=math.prod(matrices.shape[1:]),
        slope=slope,
        weights=dataset.get_dense_weights(),
    )


def _estimate_variances(dataset: Dataset, means: Floats) -> Floats:
    """Return the nonzero within-class variances, sorted, of a subsample without its farthest 10% and its outliers."""
    if 0 < np.abs(means).max() < 1e-140:
        raise ParameterError("The values of X are too small to square: rescale them, for example with StandardScaler.")
    subsample = dataset.select_rows(get_spaced_indices(len(dataset.labels), _VARIANCE_SAMPLE_SIZE))
    squares = _square_differences(subsample.data, means[subsample.labels])
    distances = squares.sum(axis=1)
    inliers = np.argsort(distances)[: math.ceil(0.9 * len(distances))]
    median = distances[inliers[len(inliers) // 2]]
    if median > 0:
        inliers = inliers[distances[inliers] <= (10 * OUTLIER_FACTOR) ** 2 * median]
    between_class = _square_differences(means, np.sort(means, axis=0)[len(means) // 2]).mean(axis=0)
    # If the within-class variance is only rounding error, the between-class variance is the fallback.
    for variances in (squares[inliers].mean(axis=0), between_class):
        nonzero_variances: Floats = variances[variances > 1e-24 * between_class.max()]
        if len(nonzero_variances):
            return np.sort(nonzero_variances)
    return np.ones(1)


def create_prototype_labels(n_per_class: ArrayLike, n_classes: int) -> Ints:
    counts = [validate_integer("prototype_n_per_class", count, minimum=1) for count in np.ravel(n_per_class).tolist()]
    if np.ndim(n_per_class) and len(counts) != n_classes:
        raise ParameterError(f"prototype_n_per_class has {len(counts)} entries, but y has {n_classes} classes.")
    return np.repeat(np.arange(n_classes), counts)


def create_prototypes(init: str | ArrayLike, means: Floats, noise: Floats) -> Floats:
    """`noise` breaks the symmetry between the prototypes of a class. It is at most one unit of the data's scale."""
    if not isinstance(init, str):
        return _validate_array("prototype_init", init, [means.shape], "(prototypes in class order, features)")
    validate_option("prototype_init", init, ["class-conditional-mean"])
    return means + _INITIAL_NOISE * noise


def create_matrices(init: str | ArrayLike, rank: object, count: int, n_features: int, rng: RandomState) -> Floats:
    if count * n_features**2 > _MAX_MATRIX_VALUES:
        raise ParameterError(
            f"lambda_ would have {count} x {n_features} x {n_features} values, and the limit is "
            f"{_MAX_MATRIX_VALUES:,}. Reduce the features first, for example with PCA, or use fewer matrices."
        )
    if isinstance(rank, str) and rank == "all":
        row_count = np.shape(init)[-2] if np.ndim(init) >= 2 else n_features
    else:
        row_count = validate_integer("relevance_n_components, if not 'all',", rank, minimum=1, maximum=n_features)
    shape = count, row_count, n_features
    if not isinstance(init, str):
        values = _validate_array("relevance_init", init, [shape[1:], shape], "([matrices,] components, features)")
        if not values.any(axis=(-2, -1)).all():
            raise ParameterError("relevance_init has a matrix of zeros, under which every distance is zero.")
    elif validate_option("relevance_init", init, ["identity", "random"]) == "random":
        values = rng.uniform(0, 1, shape)
    else:
        values = np.eye(row_count, n_features)
    return np.broadcast_to(values, shape).copy()


def _validate_array(name: str, values: ArrayLike, shapes: list[tuple[int, ...]], axes: str) -> Floats:
    array = np.asarray(values, np.float64)
    if array.shape not in shapes:
        raise ParameterError(f"{name} must have shape {' or '.join(map(str, shapes))} {axes}, got {array.shape}.")
    if not np.isfinite(array).all():
        raise ParameterError(f"{name} must be finite.")
    return array
