"""Inference: whether runs end by their own early stopping, and after what patience.

Evidence: complete runs ended short of `max_epochs`, and not all at one epoch, as they would in a shorter loop.
Effect: a run is judged by how its curve converges, with no assumption on its length.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from typing import NamedTuple

from cutoff.record import RunRecord
from cutoff.state import StopCause

_MAX_LENGTH_FRACTION = 0.85
_MIN_EARLY_STOPPED_FRACTION = 0.25


class _RunEnd(NamedTuple):
    length: float
    stale_epochs: float  # Since its best score.
    is_early_stopped: bool  # A run can also end early by a target, a time limit or a threshold.


class EarlyStoppingDetector:
    """Tracks the complete runs of a sweep."""

    def __init__(self) -> None:
        self._full_length_ids: set[str] = set()
        self._early_ends: dict[str, _RunEnd] = {}
        self._length_counts: Counter[float] = Counter()
        self._sorted_stale_epochs: list[float] = []
        self._early_stopped_count = 0

    def add_run(self, record: RunRecord, best_epoch: float) -> None:
        length = record.history.last_epoch
        if length >= _MAX_LENGTH_FRACTION * (record.max_epochs or 0.0):
            self._full_length_ids.add(record.id)
            return
        has_plateaued = record.decision is not None and record.decision.reason == "plateau"
        end = _RunEnd(length, length - best_epoch, record.cause is StopCause.CLOSED or has_plateaued)
        self._early_ends[record.id] = end
        self._length_counts[length] += 1
        self._early_stopped_count += end.is_early_stopped
        insort(self._sorted_stale_epochs, end.stale_epochs)

    def remove_run(self, run_id: str) -> None:
        self._full_length_ids.discard(run_id)
        if end := self._early_ends.pop(run_id, None):
            self._length_counts -= Counter([end.length])
            self._early_stopped_count -= end.is_early_stopped
            del self._sorted_stale_epochs[bisect_left(self._sorted_stale_epochs, end.stale_epochs)]

    def estimate_patience(self, judged: RunRecord, max_horizon: float) -> float | None:
        """Return the early stopper's patience in epochs, or None if runs have a fixed length."""
        total_count = self._early_stopped_count + len(self._full_length_ids)
        is_common = self._early_stopped_count > _MIN_EARLY_STOPPED_FRACTION * total_count
        if not is_common and max_horizon == math.inf:
            return None
        if judged.early_stopping_patience is not None:
            return judged.early_stopping_patience
        if self._has_fixed_length(judged):
            return None
        return self._sorted_stale_epochs[len(self._sorted_stale_epochs) // 2]

    def _has_fixed_length(self, judged: RunRecord) -> bool:
        """Equal lengths are no coincidence unless the runs also waited equally long after their best scores."""
        if len(self._length_counts) > 1 or len(self._early_ends) < 2:
            return False
        has_equal_patience = 0 < self._sorted_stale_epochs[0] == self._sorted_stale_epochs[-1]
        return not has_equal_patience and judged.history.last_epoch <= next(iter(self._length_counts))
