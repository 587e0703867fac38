"""A summary of a validation set, from which `sweep.tasks` infers whether it has changed. It holds none of the data."""

import hashlib
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_LABEL_ROWS = 10_000
MAX_FEATURE_ROWS = 32
# Two samples of one population have means that differ by more standard errors about once in 10**9 times.
_MAX_Z_SCORE = 6.0


class Fingerprint(NamedTuple):
    """A hash is empty where that part is unknown. The statistics are those of a sample of numeric labels."""

    label_hash: str = ""
    feature_hash: str = ""
    label_mean: float = 0.0
    label_std: float = 0.0
    sample_size: int = 0

    def has_other_distribution(self, other: Fingerprint) -> bool:
        """Tell whether the labels differ by more than those of two folds or random splits can."""
        if not (self.sample_size and other.sample_size):
            return False
        std_error = max(self.label_std, other.label_std) * math.sqrt(1 / self.sample_size + 1 / other.sample_size)
        return abs(self.label_mean - other.label_mean) > _MAX_Z_SCORE * std_error > 0


def compute_fingerprint(features: Any, labels: Any) -> Fingerprint | None:
    """Summarize evenly spaced rows of arrays, data frames, sparse matrices or tensors. It ignores anything else."""
    label_rows = _sample_rows(labels, MAX_LABEL_ROWS)
    feature_rows = _sample_rows(features, MAX_FEATURE_ROWS)
    if label_rows is None and feature_rows is None:
        return None
    hashes = _hash_rows(label_rows), _hash_rows(feature_rows)
    if label_rows is None or label_rows.dtype != np.float32 or not np.isfinite(label_rows).all():
        return Fingerprint(*hashes)
    mean = float(label_rows.mean(dtype=np.float64))
    return Fingerprint(*hashes, mean, float(label_rows.std(dtype=np.float64)), len(label_rows))


def _sample_rows(data: Any, max_count: int) -> NDArray[Any] | None:
    """Numbers become float32, so that the hash does not depend on the container or on the precision."""
    try:
        rows = getattr(data, "iloc", data)[:: math.ceil(data.shape[0] / max_count)]
        rows = rows.toarray() if hasattr(rows, "toarray") else rows
        rows = np.asarray(rows.detach().cpu() if hasattr(rows, "detach") else rows)
    except Exception:  # A container can raise anything, and a fit must not fail for want of a fingerprint.
        return None
    with np.errstate(over="ignore"):
        return rows.astype(np.float32 if rows.dtype.kind in "biuf" else object)


def _hash_rows(rows: NDArray[Any] | None) -> str:
    if rows is None:
        return ""
    content = ascii(rows.tolist()).encode() if rows.dtype == object else rows.tobytes()
    return hashlib.sha256(content).hexdigest()[:12]
