"""The epoch and the elapsed time of each table row.

Logs number epochs from 0 or from 1, give the current epoch or the completed count, may have steps, and repeat epochs
after a resume. `Timeline` converts these to increasing counts of completed epochs, or raises for the ambiguous row.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cutoff.curve import FloatArray
from cutoff.logs import headers
from cutoff.logs.errors import LogError
from cutoff.logs.logged import Unit
from cutoff.logs.options import ReadOptions
from cutoff.logs.table import Rows, Table

_MAX_VALUE = 1e15
# Times above these are Unix timestamps.
_MIN_TIMESTAMP_SECONDS = 1e9
_MIN_TIMESTAMP_MILLISECONDS = 1e11


def _find_counter_columns(names: list[str]) -> tuple[list[int], list[int]]:
    """Return the epoch columns and the step columns, by the most reliable naming convention that matches."""
    base_names = list(map(headers.strip_namespace, names))
    for column_names, epoch_names, step_names in (
        (names, headers.EPOCH, headers.STEP),
        (base_names, headers.EPOCH, headers.STEP),
        (base_names, headers.PLURALS[:1], headers.PLURALS[1:]),
    ):
        epoch_columns = headers.find_columns(column_names, epoch_names)
        step_columns = headers.find_columns(column_names, step_names)
        if epoch_columns or step_columns:
            break
    return epoch_columns, step_columns


class Timeline:
    """A table's epoch, step and time columns. Without a counter column, each row of a run is one epoch."""

    def __init__(self, table: Table, options: ReadOptions, metric_columns: Sequence[int]) -> None:
        self._table = table
        names = ["" if column in metric_columns else name for column, name in enumerate(table.names)]
        epoch_columns, step_columns = _find_counter_columns(names)
        if options.epoch_column is not None:
            epoch_columns = table.require_columns(options.epoch_column, names)
            step_columns = headers.find_columns(names, headers.STEP)
        time_columns = headers.find_columns(names, headers.TIME)
        self.columns = {*epoch_columns, *step_columns, *time_columns}
        if options.unit == "step" and step_columns:
            epoch_columns = []
        counter_columns = epoch_columns or step_columns
        self.unit: Unit = "step" if step_columns and not epoch_columns else "epoch"
        self.has_counter = bool(counter_columns)
        self._epochs = self._parse_counter(counter_columns[0]) if counter_columns else np.zeros(len(table))
        self._steps = self._parse_counter(step_columns[0]) if epoch_columns and step_columns else None
        self._times = None
        with suppress(LogError):  # Formatted dates are ignored, because times are optional.
            self._times = table.parse_column(time_columns[0])[0] if time_columns else None
        epochs = self._epochs[~np.isnan(self._epochs)]
        self._has_epoch_indices = not (epochs % 1).any() and table.epoch_numbering != "completed"
        self._is_zero_based = table.epoch_numbering == "zero_based" or bool((epochs == 0).any())

    def _parse_counter(self, column: int) -> FloatArray:
        counts, _ = self._table.parse_column(column)
        invalid_rows = np.flatnonzero((counts < 0) | (counts > _MAX_VALUE))
        if len(invalid_rows):
            cause = f"{self._table.names[column]!r} must count up from 0 or 1, got {counts[invalid_rows[0]]:g}."
            raise self._table.build_error(invalid_rows[0], cause)
        return counts

    def select_latest_run(self, rows: Rows) -> Rows:
        """Return the `rows` from the last restart of the epoch counter onward."""
        epoch_rows = rows[~np.isnan(self._epochs[rows])]
        restarts = _find_restarts(self._epochs[epoch_rows])
        return rows[rows >= epoch_rows[restarts[-1]]] if len(restarts) else rows

    def assign_epochs(self, run_rows: Rows, metric_rows: Rows) -> tuple[Rows, FloatArray]:
        """Return the rows of a run's curve and their epochs. `metric_rows` are the `run_rows` that have a value."""
        if not self.has_counter:
            return metric_rows, np.searchsorted(run_rows, metric_rows).astype(np.float64) + 1
        invalid_rows = metric_rows[np.isnan(self._epochs[metric_rows])]
        if len(invalid_rows):
            cause = f"this row has a value but no {self.unit}: add it or delete the row."
            raise self._table.build_error(invalid_rows[0], cause)
        steps = None if self._steps is None or np.isnan(self._steps[metric_rows]).any() else self._steps
        rows = self._sort_rows(metric_rows, steps)
        epochs = self._epochs[rows]
        if steps is not None and self._has_epoch_indices:
            epochs = self._interpolate_epochs(run_rows, rows, steps)
        elif self._has_epoch_indices:
            epochs = epochs + self._is_zero_based
        elif steps is not None and steps[rows[-1]] and (epochs[1:] == epochs[:-1]).any():
            epochs = steps[rows] * (epochs[-1] / steps[rows[-1]])  # The logged epochs are rounded.
        is_trained = epochs > 0
        rows = rows[is_trained]
        epochs = epochs[is_trained]
        unordered_rows = rows[1:][~(epochs[1:] > epochs[:-1])]
        if len(unordered_rows):
            raise self._table.build_error(unordered_rows[0], "its epoch and step conflict with the previous row.")
        return rows, epochs

    def _sort_rows(self, rows: Rows, steps: FloatArray | None) -> Rows:
        """Sort by epoch and step. After a resume from a checkpoint, later rows replace the rows that they repeat."""
        # Complex numbers sort by real part, then by imaginary part.
        keys = self._epochs[rows] if steps is None else self._epochs[rows] + 1j * steps[rows]
        if (keys[1:] > keys[:-1]).all():
            return rows
        unique_keys, ranks = np.unique(keys, return_inverse=True)
        if len(unique_keys) == len(rows):
            return rows[np.argsort(ranks)]
        restarts = _find_restarts(ranks)
        if len(restarts):
            raise self._table.build_error(
                rows[restarts[0]],
                f"the {self.unit}s restart, which may be a new run or a continuation. Renumber them, "
                "or give each run its own file or its name in a column named run.",
            )
        duplicate_rows = rows[1:][ranks[1:] == ranks[:-1]]
        if len(duplicate_rows) > 1 and 2 * len(duplicate_rows) >= len(unique_keys):
            raise self._table.build_error(
                duplicate_rows[0],
                f"{self.unit} {self._epochs[duplicate_rows[0]]:g} is repeated, like many others. Add a column "
                "named run to distinguish runs, or one named step for several evaluations per epoch.",
            )
        suffix_minimum = np.minimum.accumulate(ranks[::-1])[::-1]
        return rows[ranks < np.append(suffix_minimum[1:], len(rows))]

    def _interpolate_epochs(self, run_rows: Rows, metric_rows: Rows, steps: FloatArray) -> FloatArray:
        """Return the completed epochs at `metric_rows`, for logs such as Lightning's that give the current epoch.

        The last step of each epoch in `run_rows` marks its end, which gives the fractional epoch of an evaluation.
        An evaluation that no training precedes, as from `validate()` before or after `fit()`, gets epoch 0.
        """
        epochs = self._epochs[metric_rows]
        counter_rows = run_rows[~np.isnan(self._epochs[run_rows] + steps[run_rows])]
        unique_epochs, inverse = np.unique(self._epochs[counter_rows], return_inverse=True)
        end_steps = np.zeros(len(unique_epochs))
        np.maximum.at(end_steps, inverse, steps[counter_rows])
        lengths = np.diff(end_steps) / np.diff(unique_epochs)
        if not len(lengths) or lengths.min() <= 0:  # There is one epoch, or the steps restart in each.
            return _distribute_evenly(epochs) + self._is_zero_based
        first_length = lengths[0] if len(lengths) > 1 else max(lengths[0], end_steps[0] / (unique_epochs[0] + 1))
        # A resumed log has no epoch 0, so its steps determine whether it is zero-based.
        is_zero_based = self._is_zero_based or round(end_steps[0] / first_length) == unique_epochs[0] + 1
        lengths = np.append(first_length, lengths)
        indices = np.searchsorted(unique_epochs, epochs)
        is_untrained = (steps[metric_rows] == 0) & (end_steps[0] > 1)
        if end_steps[-1] - end_steps[-2] == 1 and lengths[-2] > 1:
            is_untrained |= indices == len(unique_epochs) - 1
        is_once_per_epoch = not (np.diff(indices[~is_untrained]) == 0).any()
        if is_once_per_epoch:
            return np.where(is_untrained, 0.0, epochs + is_zero_based)
        if lengths[-1] < lengths[-2] and not is_untrained[-1]:  # The log ends within an epoch.
            end_steps[-1] = end_steps[-2] + lengths[-2] * (unique_epochs[-1] - unique_epochs[-2])
            lengths[-1] = lengths[-2]
        remaining_steps = end_steps[indices] - steps[metric_rows]
        np.maximum.at(lengths, indices, remaining_steps + 1)
        return np.where(is_untrained, 0.0, epochs + is_zero_based - remaining_steps / lengths[indices])

    def compute_seconds(self, rows: Rows, epochs: FloatArray) -> FloatArray | None:
        """Return the cumulative training time at `rows`, from timestamps, cumulative times or per-epoch durations."""
        times = np.empty(0) if self._times is None else self._times[rows]
        if len(times) < 2 or not ((times >= 0) & (times < _MAX_VALUE)).all():
            return None
        intervals = np.diff(times)
        if times[0] > _MIN_TIMESTAMP_SECONDS:
            intervals = np.maximum(intervals, 0) / (1000 if times[0] > _MIN_TIMESTAMP_MILLISECONDS else 1)
            # The start time is not logged, so the first interval is estimated by the median.
            return np.cumsum(np.append(np.median(intervals), intervals))
        is_cumulative = (intervals > 0).mean() > 0.8 and (len(times) > 5 or times[-1] > 1.5 * times[0])
        if is_cumulative:  # The timer restarts when a run resumes.
            return np.cumsum(np.append(times[0], np.where(intervals < 0, times[1:], intervals)))
        return np.cumsum(times * np.diff(epochs, prepend=0))


def _find_restarts(counts: FloatArray | Rows) -> Rows:
    """Return the indices at which `counts` decreases to its first value or below."""
    return np.flatnonzero((counts[1:] <= counts[:1]) & (counts[1:] < counts[:-1])) + 1


def _distribute_evenly(epochs: FloatArray) -> FloatArray:
    """Convert 1, 1, 2, 2 to 0.5, 1, 1.5, 2."""
    starts = np.searchsorted(epochs, epochs)
    counts = np.searchsorted(epochs, epochs, side="right") - starts
    ranks = np.arange(len(epochs)) - starts + 1
    return np.asarray(epochs - 1 + ranks / counts)
