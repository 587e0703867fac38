"""Deduplication of printed metric values, and assignment of their epochs.

A script prints a metric more often than it evaluates it: on each redraw of a progress bar, from each rank, and through
a logger. `EpochAssigner` converts these matches to one `Point` per evaluation, as early as possible.

The first match selects the counter: the printed epoch, else the printed step, else the number of values.
Within one epoch or step, the first value on a line of its own is reported. A value in a progress bar may still change,
so it stays pending, and the last one is reported when the counter advances.
"""

import math
from typing import Literal, NamedTuple

from cutoff.logs.line_parser import ProgressCounter
from cutoff.logs.logged import Unit

# If the first value is printed more often than this, the metric is constant rather than duplicated across ranks.
_MAX_DUPLICATES = 8
# With fewer reports than this, a decreasing epoch comes from a lagging rank rather than from a restart.
_MIN_REPORTS_FOR_RESTART = 3


class Point(NamedTuple):
    """One report. `restart_count` is the number of times that the script's epoch counter has restarted."""

    epoch: float
    value: float
    restart_count: int = 0


class MetricMatch(NamedTuple):
    """A metric value, with the counters on its line."""

    value: float
    template: str  # The line without its numbers.
    epoch: ProgressCounter | None = None
    step: ProgressCounter | None = None
    batch: ProgressCounter | None = None  # Any other counter, such as 15/400 in a progress bar.
    is_redrawn: bool = False


def _is_same_value(first: float, second: float) -> bool:
    return first == second or (math.isnan(first) and math.isnan(second))


class _ValueCounter:
    """Numbers the values of a script that prints no counter.

    A repeated value is either a duplicate or an unchanged metric. With a different template it is a duplicate.
    With the same template, the shortest streak of equal values so far gives the number of duplicates per evaluation.
    """

    def __init__(self) -> None:
        self._match_count = 0
        self._streak_length = 0
        self._duplicate_count: int | None = None
        self._last_match: MetricMatch | None = None

    def add_match(self, match: MetricMatch) -> list[Point]:
        """Return the points that are now determined. Some may have been returned before."""
        previous = self._last_match
        if previous is not None and _is_same_value(previous.value, match.value):
            if match.is_redrawn or match.template != previous.template:
                return []
            self._streak_length += 1
        else:
            if previous is not None:
                self._duplicate_count = min(self._duplicate_count or self._streak_length, self._streak_length)
            self._streak_length = 1
        self._last_match = match
        self._match_count += 1
        if self._duplicate_count is None and self._streak_length > _MAX_DUPLICATES:
            points = self.get_constant_points()
            self._duplicate_count = 1
            return points
        epoch = math.ceil(self._match_count / (self._duplicate_count or self._streak_length))
        return [Point(float(epoch), match.value)]

    def get_constant_points(self) -> list[Point]:
        """Return one point per match, if the value has never changed and the number of duplicates is unknown."""
        if self._duplicate_count is not None or self._last_match is None:
            return []
        return [Point(index + 1.0, self._last_match.value) for index in range(self._match_count)]


class EpochAssigner:
    """Consumes metric matches and counters in output order, and produces points.

    `unit="step"` prefers steps to epochs. `horizon` distinguishes a progress bar over epochs from one over batches.
    """

    def __init__(self, unit: Unit | None = None, horizon: float | None = None) -> None:
        self.total: float | None = None
        self._horizon = horizon
        self._prefers_steps = unit == "step"
        self._counter_kind: Literal["epoch", "step", "values"] | None = None
        self._counters: dict[Unit, ProgressCounter] = {}
        self._is_zero_based: bool | None = None
        self._value_counter = _ValueCounter()
        self._pending_match: MetricMatch | None = None
        self._pending_number = 0.0
        self._has_one_value_per_epoch = False
        self._epoch_value_count = 0
        self._step_zero_value: float | None = None
        self._new_points: list[Point] = []
        self._first_point: Point | None = None
        self._last_point = Point(epoch=0.0, value=0.0)
        self._report_count = 0

    @property
    def unit(self) -> Unit:
        return "step" if self._counter_kind == "step" else "epoch"

    @property
    def has_matched(self) -> bool:
        return self._counter_kind is not None

    @property
    def pending_step_count(self) -> int:
        """The number of per-step values in the first epoch, while that epoch has no report."""
        match = self._pending_match
        is_pending = match is not None and match.step is not None and not match.is_redrawn
        return self._epoch_value_count if is_pending and not self._report_count else 0

    def assume_completed_epochs(self) -> None:
        """Interpret epoch 0 as the state before training, rather than as the first epoch."""
        if not self._report_count:
            self._is_zero_based = False

    def set_counter(self, unit: Unit, counter: ProgressCounter) -> None:
        """Set the epoch or step for the values that follow."""
        self._counters[unit] = counter
        if unit == "epoch" and counter.number % 1:
            self.assume_completed_epochs()
        elif unit == "epoch" and counter.number == 0 and self._is_zero_based is None and not self._report_count:
            self._is_zero_based = True
        if unit == self._counter_kind and counter.number != self._pending_number:
            self._emit_pending()

    def add_match(self, match: MetricMatch) -> None:
        if match.epoch is not None:
            self.set_counter("epoch", match.epoch)
        if match.step is not None:
            self.set_counter("step", match.step)
        self._select_counter_kind(match)
        if self._counter_kind == "values":
            self._add_unnumbered_match(match)
            return
        counter = self._counters[self.unit]
        self.total = counter.total or self.total
        if self._counter_kind == "step":
            self._add_step_match(counter.number, match)
        else:
            self._add_epoch_match(counter.number, match)

    def flush_pending(self) -> None:
        """Emit the remaining points at the end of the output."""
        self._emit_pending()
        for point in self._value_counter.get_constant_points() if self._counter_kind == "values" else []:
            self._emit_point(point.epoch, point.value)

    def pop_points(self) -> list[Point]:
        """Return the points that were emitted since the previous call."""
        points = self._new_points
        self._new_points = []
        return points

    def _select_counter_kind(self, match: MetricMatch) -> None:
        if self._counter_kind is None:
            epoch = self._counters.get("epoch")
            # Before the first value, "epoch: 50" on a line of its own is a hyperparameter.
            is_param = epoch is not None and match.epoch is None and 1 < epoch.number == self._horizon
            if epoch is not None and not is_param and not (self._prefers_steps and "step" in self._counters):
                self._counter_kind = "epoch"
            else:
                self._counter_kind = "step" if "step" in self._counters else "values"
        elif self._counter_kind == "values" and match.epoch is not None and self._report_count <= 1:
            self._counter_kind = "epoch"  # The first value preceded training.
        elif self._counter_kind == "step" and match.step is None and self._report_count == 1:
            is_step_constant = self._counters["step"].number == self._last_point.epoch
            if is_step_constant and not _is_same_value(match.value, self._last_point.value):
                self._counter_kind = "values"  # As after "Step 1: loading the data".
                self._value_counter.add_match(MetricMatch(self._last_point.value, match.template))

    def _add_epoch_match(self, epoch: float, match: MetricMatch) -> None:
        is_mid_epoch = match.step is not None if match.batch is None else match.batch.number != match.batch.total
        if epoch != self._pending_number:
            self._has_one_value_per_epoch = self._epoch_value_count == 1
            self._epoch_value_count = 0
        self._epoch_value_count += 1
        self._pending_number = epoch
        self._pending_match = match
        if not match.is_redrawn and (self._has_one_value_per_epoch or not is_mid_epoch):
            self._emit_pending()

    def _add_step_match(self, step: float, match: MetricMatch) -> None:
        if step == 0 and not self._report_count:
            self._step_zero_value = match.value
            return
        # A value at step 0 precedes training, unless step 1 also has a value.
        if self._step_zero_value is not None:
            self._is_zero_based = step == 1
            if self._is_zero_based:
                self._emit_point(1.0, self._step_zero_value)
            self._step_zero_value = None
        elif not self._report_count:
            self._is_zero_based = False
        if not (match.is_redrawn and self._report_count and _is_same_value(match.value, self._last_point.value)):
            self._emit_point(step + bool(self._is_zero_based), match.value)

    def _add_unnumbered_match(self, match: MetricMatch) -> None:
        batch = match.batch
        is_per_epoch = batch is None or batch.total == self._horizon or "epoch" in match.template.lower()
        if batch is None or is_per_epoch or not match.is_redrawn:
            self._pending_match = match
            self._emit_pending()
            return
        # The line is a progress bar over batches, which restarts in each epoch.
        if batch.number < self._pending_number:
            self._emit_pending()
        self._pending_number = batch.number
        self._pending_match = match

    def _emit_pending(self) -> None:
        match = self._pending_match
        if match is None:
            return
        self._pending_match = None
        if self._counter_kind == "values":
            for point in self._value_counter.add_match(match):
                self._emit_point(point.epoch, point.value)
        else:
            self._emit_point(self._pending_number + bool(self._is_zero_based), match.value)

    def _emit_point(self, epoch: float, value: float) -> None:
        point = Point(epoch, value, self._last_point.restart_count)
        if self._is_restart(point):
            point = point._replace(restart_count=point.restart_count + 1)
            self._first_point = point
            self._report_count = 0
        elif epoch <= self._last_point.epoch:
            return
        self._first_point = self._first_point or point
        self._last_point = point
        self._report_count += 1
        self._new_points.append(point)

    def _is_restart(self, point: Point) -> bool:
        first = self._first_point
        if first is None or self._report_count < _MIN_REPORTS_FOR_RESTART or self._counter_kind == "values":
            return False
        return 0 < point.epoch <= first.epoch and not _is_same_value(point.value, first.value)
