"""Samples with labels and weights, and their construction from the arguments of `fit`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from cutoff.errors import ParameterError
from cutoff.lvq.kernels.jit import Floats, Ints
from cutoff.validation import validate_number

# Sums of squares of values in this range, and their inverses, are well within the range of float32.
_FLOAT32_RANGE = (1e-10, 1e10)


class Dataset(NamedTuple):
    data: Floats
    labels: Ints  # Indices into the model's classes.
    weights: Floats | None  # None when all are 1.

    def select_rows(self, rows: NDArray[Any]) -> Dataset:
        weights = None if self.weights is None else self.weights[rows]
        return Dataset(data=self.data[rows], labels=self.labels[rows], weights=weights)

    def apply_class_weights(self, class_weights: Floats | None) -> Dataset:
        if class_weights is None:
            return self
        weights = np.where(self.labels < 0, 1.0, class_weights[self.labels])
        return self._replace(weights=weights if self.weights is None else weights * self.weights)

    def get_dense_weights(self) -> Floats:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    def sum_weights(self, rows: Ints | slice = slice(None)) -> float:
        return float(len(self.labels[rows]) if self.weights is None else self.weights[rows].sum())


def create_dataset(data: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike | None) -> Dataset:
    labels = np.asarray(labels)
    if sample_weight is None:
        return Dataset(np.asarray(data), labels, weights=None)
    weights = np.asarray(sample_weight, np.float64)
    if weights.ndim == 0:
        weights = np.full(labels.size, weights)
    if weights.shape != (labels.size,):
        raise ParameterError(
            f"sample_weight must have one weight for each of {labels.size} samples, got {weights.shape}."
        )
    if not (weights.min() >= 0 and weights.max() < math.inf):
        raise ParameterError("sample_weight must be finite and not negative.")
    return Dataset(np.asarray(data), labels, weights)


def get_spaced_indices(n_rows: int, max_count: int) -> Ints:
    """Return at most `max_count` evenly spaced indices below `n_rows`."""
    if n_rows <= max_count:
        return np.arange(n_rows)
    return np.arange(max_count) * (n_rows - 1) // (max_count - 1)


def cast_to_safe_precision(data: Floats) -> Floats:
    """Cast to float64, except for float32 data whose squares neither overflow nor underflow."""
    if data.dtype == np.float32:
        max_magnitude = max(np.fmax.reduce(data, axis=None), -np.fmin.reduce(data, axis=None))
        if _FLOAT32_RANGE[0] < max_magnitude < _FLOAT32_RANGE[1]:
            return data
    return data.astype(np.float64, copy=False)


def is_valid_array(X: object) -> bool:
    """Return True if `X` would pass scikit-learn's validation, which takes longer than a small prediction or fit."""
    return (
        type(X) is np.ndarray
        and X.dtype in (np.float64, np.float32)
        and X.ndim == 2
        and X.size > 0
        and X.flags.c_contiguous
        and math.isfinite(np.vdot(X, X))
    )


def compute_class_weights(class_weight: object, classes: NDArray[Any], samples: Dataset) -> Floats | None:
    """Return one weight per class, as scikit-learn defines them."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(samples.labels, samples.weights)
        return np.asarray(totals.mean() / totals)
    if not isinstance(class_weight, dict):
        raise ParameterError(
            f"class_weight must be None, 'balanced' or a dict from label to weight, got {class_weight!r}."
        )
    labels = classes.tolist()
    unknown_keys = [label for label in class_weight if label not in labels]
    # A fold may lack a class. An unknown key is an error only if a class also has no key.
    if unknown_keys and not all(label in class_weight for label in labels):
        raise ParameterError(f"class_weight has the keys {unknown_keys}, but the classes of y are {labels}.")
    weights = np.array(
        [validate_number(f"class_weight[{label!r}]", class_weight.get(label, 1), minimum=0) for label in labels]
    )
    if not weights.any():
        raise ParameterError("class_weight is zero for all classes: at least one weight must be non-zero.")
    return weights


def encode_labels(targets: NDArray[Any], classes: NDArray[Any]) -> Ints:
    """Return indices into `classes`. An unknown label gets -1, which no prediction matches."""
    indices = {label: index for index, label in enumerate(classes.tolist())}
    labels = np.array([indices.get(target, -1) for target in targets.tolist()])
    if labels.max() < 0:
        raise ParameterError(f"y_val shares no label with y: it has {targets[:3]}, and y has {classes[:3]}.")
    return labels


def draw_validation_mask(labels: Ints, fraction: float, random_state: RandomState) -> NDArray[np.bool_]:
    """Select about `fraction` of each class, leaving at least one training sample per class."""
    fraction = validate_number("validation_fraction", fraction, above=0, below=1)
    mask = np.zeros(len(labels), bool)
    for label in range(labels.max() + 1):
        rows = random_state.permutation(np.flatnonzero(labels == label))
        mask[rows[: min(round(fraction * len(rows)), len(rows) - 1)]] = True
    if not mask.any():
        raise ParameterError(f"validation_fraction={fraction} holds out none of {len(labels)} samples; increase it.")
    return mask
