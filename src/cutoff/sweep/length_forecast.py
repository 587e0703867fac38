"""A low forecast of how long stopped runs would have trained until their own early stopping.

A network reads each run's curve, its learning rate and the lengths of the finished runs. It is fitted so that the sum
of its forecasts over a sweep is a low quantile of the true sum.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median_low, pstdev
from typing import NamedTuple

import numpy as np

from cutoff.curve import FloatArray
from cutoff.record import RunRecord
from cutoff.rules.outpaced.convergence import CurveProfile, compute_time_ratio, create_profile, find_learning_rate
from cutoff.rules.outpaced.features import compute_log_ratio
from cutoff.rules.outpaced.network import load_network, predict_utility
from cutoff.score import compute_score

LENGTH_WEIGHTS_FILE = Path(__file__).with_name("length_weights.json")
_MAX_RUN_COUNT = 80  # The largest sweep in fitting.


class LengthFeatures(NamedTuple):
    """In the order of the weights. `a_to_b` is the logarithm of a ratio."""

    stopped_count: float
    finished_count: float
    full_length_fraction: float
    length_spread: float
    trained_share: float  # Of the epochs of all stopped runs.
    inverse_report_count: float
    epoch_to_max_epochs: float
    epoch_to_patience: float
    epoch_to_mean_length: float
    epoch_to_min_length: float
    epoch_to_max_length: float
    has_learning_rate: float
    rate_to_mean: float
    stale_fraction: float
    remaining_patience_to_epoch: float
    improvement_to_previous: float
    last_quarter_to_third_quarter: float
    improvement_to_total: float
    improvement_to_noise: float


class LengthForecaster:
    """`finished` are the runs that ended by themselves, and `stopped` those that were stopped after some reports."""

    def __init__(self, finished: Sequence[RunRecord], stopped: Sequence[RunRecord]) -> None:
        early = [record for record in finished if has_ended_early(record)]
        stale_epochs = [each.last_epoch - each.best_epoch for each in filter(None, map(_create_profile, early))]
        rates = [find_learning_rate(record.params) for record in finished]
        self._patience = median_low(stale_epochs) if stale_epochs else 0.0
        self._lengths = [record.history.last_epoch for record in finished]
        self._min_length = min(self._lengths, default=0.0)
        self._max_length = max(self._lengths, default=0.0)
        log_lengths = list(map(math.log, self._lengths)) or [0.0]
        self._mean_length = math.exp(fmean(log_lengths))
        self._length_spread = pstdev(log_lengths)
        self._mean_rate = math.exp(fmean(map(math.log, filter(None, rates)))) if any(rates) else None
        self._full_length_fraction = 1 - len(early) / len(finished) if finished else 0.0
        self._stopped_count = len({record.name for record in stopped})
        self._stopped_epochs = sum(record.history.last_epoch for record in stopped)

    def forecast_remaining_epochs(self, record: RunRecord) -> float:
        features = self.compute_features(record)
        if features is None:
            return 0.0
        log_ratio = predict_utility(load_network(LENGTH_WEIGHTS_FILE, LengthFeatures._fields), features)
        forecast = self.compute_remaining_patience(record) + record.history.last_epoch * math.exp(log_ratio)
        return min(forecast, self.get_max_remaining_epochs(record))

    def compute_remaining_patience(self, record: RunRecord) -> float:
        """Return the epochs after which the early stopper would end a run that never improves again."""
        history = record.history
        stale_epochs = history.last_epoch - history.epochs[history.last_gain(len(history) - 1)]
        return max(0.0, self._get_patience(record) - stale_epochs)

    def _get_patience(self, record: RunRecord) -> float:
        return record.early_stopping_patience or self._patience

    def get_max_remaining_epochs(self, record: RunRecord) -> float:
        """Where several finished runs all have one length, no run is assumed to exceed it."""
        has_fixed_length = len(self._lengths) > 1 and self._min_length == self._max_length
        max_length = min(record.max_epochs or 0.0, self._max_length if has_fixed_length else math.inf)
        return max(0.0, max_length - record.history.last_epoch)

    def compute_features(self, record: RunRecord) -> FloatArray | None:
        """Return the features of a stopped run, or None if it has no finite value."""
        run = _create_profile(record)
        if run is None:
            return None
        epoch = record.history.last_epoch
        quarter_best, half_best, three_quarter_best = (run.get_best(epoch * share) for share in (1 / 4, 1 / 2, 3 / 4))
        improvement = run.best - half_best
        total_improvement = run.best - float(run.scores[0])
        tolerance = 1e-6 * total_improvement + 1e-300
        rate_ratio = run.learning_rate / self._mean_rate if run.learning_rate and self._mean_rate else None

        def compare_length(length: float) -> float:
            return compute_time_ratio(epoch, length) if self._lengths else 0.0

        features = LengthFeatures(
            stopped_count=1 / math.sqrt(max(1, min(_MAX_RUN_COUNT, self._stopped_count))),
            finished_count=1 / (1 + len(self._lengths)),
            full_length_fraction=self._full_length_fraction,
            length_spread=self._length_spread,
            trained_share=epoch / max(epoch, self._stopped_epochs),
            inverse_report_count=1 / len(run.scores),
            epoch_to_max_epochs=compute_time_ratio(epoch, record.max_epochs or epoch),
            epoch_to_patience=compute_time_ratio(epoch, self._get_patience(record)),
            epoch_to_mean_length=compare_length(self._mean_length),
            epoch_to_min_length=compare_length(self._min_length),
            epoch_to_max_length=compare_length(self._max_length),
            has_learning_rate=float(rate_ratio is not None),
            rate_to_mean=compute_time_ratio(rate_ratio or 1.0, 1.0),
            stale_fraction=1 - run.best_epoch / epoch,
            remaining_patience_to_epoch=compute_time_ratio(self.compute_remaining_patience(record), epoch),
            improvement_to_previous=compute_log_ratio(improvement, max(0.0, half_best - quarter_best), tolerance),
            last_quarter_to_third_quarter=compute_log_ratio(
                max(0.0, run.best - three_quarter_best), max(0.0, three_quarter_best - half_best), tolerance
            ),
            improvement_to_total=compute_log_ratio(improvement, total_improvement, tolerance),
            improvement_to_noise=compute_log_ratio(improvement, run.noise, tolerance),
        )
        return np.array(features)


def has_ended_early(record: RunRecord) -> bool:
    """Tell whether another report would have fitted between a run's last one and its `max_epochs`."""
    epochs = record.history.epochs
    interval = epochs[-1] - (epochs[-2] if len(epochs) > 1 else 0.0)
    return epochs[-1] + interval <= (record.max_epochs or 0.0) * (1 + 1e-9)


def _create_profile(record: RunRecord) -> CurveProfile | None:
    score = compute_score(record)
    return None if score is None else create_profile(score.epochs, score.scores, find_learning_rate(record.params))
