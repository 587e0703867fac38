"""Inference: the epoch at which runs end.

Evidence: complete runs ended far short of `max_epochs`, as they do beside the user's own early stopping.
Effect: comparisons are spaced by the observed lengths instead of `max_epochs`, and savings become a lower bound.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from cutoff.record import RunRecord
from cutoff.state import RunState
from cutoff.sweep.length_forecast import LengthForecaster, has_ended_early

_SKIPPED_LENGTH_FRACTION = 0.8  # Of the mean length of the configuration's other repeats.
_MAX_LENGTH_FRACTION = 0.6
_MAX_EARLY_FRACTION = 0.125  # Of the finished runs. So few, if each was still improving, show no early stopper.


def estimate_horizon(longest_complete: float, max_epochs: float, longest_running: float) -> float:
    """Return the length that no run has exceeded, or infinity where runs use their `max_epochs`.

    It is the length of the longest complete run, doubled until no running one exceeds it.
    """
    if not 0 < longest_complete < _MAX_LENGTH_FRACTION * max_epochs:
        return math.inf
    horizon = longest_complete
    while horizon < longest_running:
        horizon *= 2
    return horizon


class LengthEstimator:
    """The epochs that each stop has saved.

    If runs may end before `max_epochs` by themselves, `is_estimate` is true and the sum is a lower bound.
    """

    def __init__(self, records: Sequence[RunRecord]) -> None:
        self._started = [record for record in records if len(record.history)]
        self._finished = [each for each in self._started if each.state is RunState.FINISHED and not each.decision]
        self._remaining_epochs: dict[RunRecord, float] = {}
        early = list(filter(has_ended_early, self._finished))
        is_common = len(early) > _MAX_EARLY_FRACTION * len(self._finished)
        self.is_estimate = is_common or any(map(_has_stalled, early)) or any(map(_has_early_stopper, records))

    @cached_property
    def _forecaster(self) -> LengthForecaster:
        stopped = [record for record in self._started if record.decision and record.state is not RunState.DIVERGED]
        return LengthForecaster(self._finished, stopped)

    @cached_property
    def _started_by_name(self) -> dict[str, list[RunRecord]]:
        records_by_name = defaultdict(list)
        for record in self._started:
            records_by_name[record.name].append(record)
        return records_by_name

    def estimate_remaining_epochs(self, record: RunRecord) -> float:
        """Return the epochs that a run would have trained after its stop. A dry run withholds stops, and saves none."""
        if not record.decision:
            return 0.0
        if not self.is_estimate:
            return max(0.0, (record.max_epochs or 0.0) - record.history.last_epoch)
        if record not in self._remaining_epochs:
            self._remaining_epochs[record] = self._forecast_remaining_epochs(record)
        return self._remaining_epochs[record]

    def _forecast_remaining_epochs(self, record: RunRecord) -> float:
        if record.state is RunState.DIVERGED:  # An early stopper may end a run at its first NaN.
            return 0.0
        if len(record.history):
            return _round_down(self._forecaster.forecast_remaining_epochs(record), record)
        repeats = self._started_by_name.get(record.name)
        if not repeats:
            return 0.0
        lengths = [each.history.last_epoch + self.estimate_remaining_epochs(each) for each in repeats]
        return min(record.max_epochs or 0.0, _round_down(_SKIPPED_LENGTH_FRACTION * fmean(lengths), repeats[0]))


def _round_down(epochs: float, record: RunRecord) -> float:
    """Round to a multiple of the mean interval between the reports of `record`."""
    interval = record.history.last_epoch / len(record.history)
    return interval * math.floor(epochs / interval)


def _has_stalled(record: RunRecord) -> bool:
    last = len(record.history) - 1
    return record.history.last_gain(last) < last


def _has_early_stopper(record: RunRecord) -> bool:
    patience = record.early_stopping_patience
    return patience is not None and patience < (record.max_epochs or math.inf)
