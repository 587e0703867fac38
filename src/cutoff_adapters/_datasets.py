"""Fingerprints of validation data, read from the arrays and lists that hold it.

A data set's `__getitem__` and `__iter__` are never called, because they can draw random numbers, open files before
workers are forked, or consume a stream. Anything here may raise, and the fit then has no fingerprint.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cutoff.monitor import MAX_FEATURE_ROWS, MAX_LABEL_ROWS, Fingerprint, compute_fingerprint
from cutoff_adapters._introspection import has_class_named

type Column = Callable[[list[int]], list[Any]]  # It returns the values in the rows of these indices.

_MAX_LABEL_SIZE = 100  # Larger labels, such as masks and token sequences, are sampled like features.
_LABEL_NAME = re.compile(r"label|target|^_?ys?(_|$)", re.IGNORECASE)


def sample_indices(row_count: int, max_count: int = MAX_FEATURE_ROWS) -> list[int]:
    """Return the rows that `compute_fingerprint` samples, so that they have the fingerprint of the whole."""
    return list(range(0, row_count, math.ceil(row_count / max_count)))


def fingerprint_arrays(features: Any, labels: Any) -> Fingerprint | None:
    """Summarize arrays or lists of rows."""
    features, labels = (np.asarray(data) if isinstance(data, list | tuple) else data for data in (features, labels))
    if math.prod(getattr(labels, "shape", ())[1:]) > _MAX_LABEL_SIZE:
        labels = labels[:: math.ceil(labels.shape[0] / MAX_FEATURE_ROWS)]
    return compute_fingerprint(features, labels)


def fingerprint_dataset(dataset: Any) -> Fingerprint | None:
    """Summarize a map-style data set, or the one behind a `DataLoader`."""
    if has_class_named(dataset, "DataLoader"):
        dataset = dataset.dataset
    if has_class_named(dataset, "IterableDataset"):
        return None
    row_indices: Sequence[int] = range(len(dataset))
    while has_class_named(dataset, "Subset"):
        row_indices = np.asarray(dataset.indices)[row_indices].tolist()
        dataset = dataset.dataset

    def read_sample(column: Column | None, max_count: int) -> NDArray[Any] | None:
        if column is None:
            return None
        return _stack_values(column([row_indices[index] for index in sample_indices(len(row_indices), max_count)]))

    feature_column, label_column = _select_columns(_get_columns(dataset))
    labels = read_sample(label_column, MAX_FEATURE_ROWS)
    if labels is not None and labels[0].size <= _MAX_LABEL_SIZE:
        labels = read_sample(label_column, MAX_LABEL_ROWS)
    return compute_fingerprint(read_sample(feature_column, MAX_FEATURE_ROWS), labels)


def _get_columns(dataset: Any) -> dict[Any, Column]:
    """Return the columns by their names, or by their positions where rows are tuples."""
    if hasattr(dataset, "column_names"):  # Of the `datasets` package. The Arrow format skips transforms and decoding.
        return {name: partial(_read_arrow_column, dataset, name) for name in dataset.column_names}
    if _is_storage(dataset):
        first_row = _read_rows(dataset, [0])[0]
        if not isinstance(first_row, Mapping | tuple):
            return {0: partial(_read_rows, dataset)}
        keys = first_row if isinstance(first_row, Mapping) else range(len(first_row))
        return {key: partial(_read_field, dataset, key) for key in keys}
    attributes = dict(enumerate(dataset.tensors)) if has_class_named(dataset, "TensorDataset") else vars(dataset)
    members: dict[Any, Any] = {}
    for name, value in attributes.items():
        members |= dict(value) if has_class_named(value, "dict", "BatchEncoding") else {name: value}
    return {
        name: partial(_read_rows, value)
        for name, value in members.items()
        if _is_storage(value) and len(value) == len(dataset)
    }


def _is_storage(value: Any) -> bool:
    is_array = has_class_named(value, "ndarray", "Tensor", "DataFrame", "Series") and value.ndim > 0
    return is_array or type(value) in (list, tuple)


def _select_columns(columns: Mapping[Any, Column]) -> tuple[Column | None, Column | None]:
    """Return the features and the labels."""
    label_keys = [key for key in columns if key == 1 or _LABEL_NAME.search(str(key))]
    feature_keys = [key for key in columns if key not in label_keys]
    return columns.get(next(iter(feature_keys), None)), columns.get(next(iter(label_keys), None))


def _read_rows(storage: Any, indices: list[int]) -> list[Any]:
    if hasattr(storage, "iloc"):
        return list(storage.iloc[indices].to_numpy())
    return [storage[index] for index in indices]


def _read_field(rows: Any, key: Any, indices: list[int]) -> list[Any]:
    return [row[key] for row in _read_rows(rows, indices)]


def _read_arrow_column(dataset: Any, name: str, indices: list[int]) -> list[Any]:
    return list(dataset.with_format("arrow", columns=[name])[indices].column(name).to_pylist())


def _stack_values(values: list[Any]) -> NDArray[Any] | None:
    """Rows of different lengths are joined into one. Arbitrary objects have no value that is stable."""
    arrays = [np.asarray(value.detach().cpu().float() if hasattr(value, "detach") else value) for value in values]
    if any(array.dtype == object for array in arrays):
        return None
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    return np.concatenate([array.ravel() for array in arrays])[np.newaxis]
