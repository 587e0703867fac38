"""Splitting a table into runs. Its layout is long (a row per run and epoch), wide (a column per run) or transposed."""

import difflib
import re
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from cutoff.curve import FloatArray
from cutoff.errors import warn_user
from cutoff.logs import headers
from cutoff.logs.errors import LogError, MissingMetricError, NotALogError, abbreviate_names
from cutoff.logs.logged import Curves, LoggedCurve, join_repeat_label
from cutoff.logs.options import ReadOptions
from cutoff.logs.table import CELL_SEPARATOR, Mask, Rows, Table, parse_param_value
from cutoff.logs.timeline import Timeline

# Weights & Biases names chart columns "<run> - <metric>", and adds a __MIN and a __MAX column for each.
_CHART_COLUMN = re.compile(r"(?P<run>.+) - (?P<metric>.+)", re.DOTALL)
_RANGE_SUFFIXES = ("__MIN", "__MAX")
_EPOCH_COLUMN = re.compile(r"(?:epoch|ep|e|step)?[ _-]?(\d{1,9})", re.IGNORECASE)


class _RunRows(NamedTuple):
    rows: Rows
    configuration: str | None = None
    repeat: int | str | None = None


def extract_curves(table: Table, options: ReadOptions) -> Curves:
    """Return the table's curves by run name. A single unnamed run has the name ""."""
    if not len(table):
        raise NotALogError(f"{table.source} has no rows under its header.")
    columns = _match_metric(table, table.names, options.monitor)
    reader = _LayoutReader(table, options, columns)
    curves = reader.read_long(columns[0]) if columns else reader.read_without_metric_column()
    empty_runs = [name for name, curve in curves.items() if not len(curve)]
    if len(empty_runs) == len(curves):
        raise MissingMetricError(f"{table.source}: the run has no values of {options.monitor or 'the metric'!r}.")
    if empty_runs:
        warn_user(f"{table.source}: runs with no values are skipped: {abbreviate_names(empty_runs)}.")
    return {name: curve for name, curve in curves.items() if len(curve)}


def _match_metric(table: Table, names: list[str], monitor: str | None) -> list[int]:
    """Return the index of `monitor` in `names`, as a list of at most one."""
    indices = [] if monitor is None else headers.match_columns(names, monitor)
    if len(indices) > 1:
        matches = abbreviate_names([names[index] for index in indices])
        raise LogError(f"{table.source}: {matches} all match {monitor!r}: rename one.")
    return indices


def _group_rows(labels: list[str]) -> dict[str, Rows]:
    """Return the row indices for each label, in order of first occurrence."""
    codes: dict[str, int] = {}
    code_by_label = {label: codes.setdefault(" ".join(label.split()), len(codes)) for label in dict.fromkeys(labels)}
    row_codes = np.fromiter(map(code_by_label.__getitem__, labels), np.intp, len(labels))
    ends = np.cumsum(np.bincount(row_codes))
    return dict(zip(codes, np.split(np.argsort(row_codes, kind="stable"), ends[:-1]), strict=True))


def _match_names(pattern: re.Pattern[str], names: dict[int, str]) -> dict[int, re.Match[str]]:
    return {column: match for column, name in names.items() if (match := pattern.fullmatch(name))}


class _LayoutReader:
    """`data_columns` maps index to name for the columns that are not a counter, a time or the run name."""

    def __init__(self, table: Table, options: ReadOptions, metric_columns: list[int]) -> None:
        self.table = table
        self.options = options
        self.timeline = Timeline(table, options, metric_columns)
        self.data_columns = {i: name for i, name in enumerate(table.names) if name and i not in self.timeline.columns}

    def read_without_metric_column(self) -> Curves:
        table = self.table
        key_columns = headers.find_columns(table.names, headers.KEY)
        value_columns = headers.find_columns(table.names, headers.VALUE)
        if key_columns and value_columns:
            rows_by_key = _group_rows(table.get_cells(key_columns[0]))
            key = self._select_metric(list(rows_by_key))
            return self.read_long(value_columns[0], rows_by_key[key], key)
        names = {column: name for column, name in self.data_columns.items() if not name.endswith(_RANGE_SUFFIXES)}
        chart_columns = _match_names(_CHART_COLUMN, names)
        if self.timeline.has_counter and chart_columns:
            return self._read_chart(chart_columns)
        return self._read_unnamed_metric(value_columns)

    def _read_chart(self, columns: dict[int, re.Match[str]]) -> Curves:
        metrics = dict.fromkeys(match["metric"] for match in columns.values())
        metric = self._select_metric([name for name in metrics if name != "_step"])
        if "train/global_step" in self.table.names or "train/epoch" in self.table.names:
            self.table.writer = "trainer"
        run_names = {column: match["run"] for column, match in columns.items() if match["metric"] == metric}
        return self._read_wide(run_names, metric)

    def _read_unnamed_metric(self, value_columns: list[int]) -> Curves:
        """Read a table that does not name its metric, unless it appears to be the log of a different metric."""
        table = self.table
        monitor = self.options.monitor
        names = self.data_columns
        has_metrics = any(map(headers.is_metric_name, names.values()))
        is_in_file_name = headers.normalize_name(monitor or "?") in headers.normalize_name(PurePath(table.source).stem)
        if is_in_file_name or not self.options.is_discovered:
            if value_columns and not has_metrics:
                return self.read_long(value_columns[0])
            epoch_by_column = {column: int(match[1]) for column, match in _match_names(_EPOCH_COLUMN, names).items()}
            if len(epoch_by_column) > 1 and not self.timeline.has_counter:
                return self._read_transposed(epoch_by_column)
            is_misspelled = monitor is not None and difflib.get_close_matches(monitor, names.values(), 1, 0.75)
            if len(names) > 1 and not (has_metrics or is_misspelled or headers.find_columns(table.names, headers.RUN)):
                return self._read_wide(names, monitor)
        if self.options.is_discovered and not (self.timeline.has_counter and has_metrics):
            raise NotALogError(f"{table.source} contains no per-epoch metrics.")
        raise MissingMetricError.from_available(table.source, monitor, names.values())

    def _select_metric(self, metrics: list[str]) -> str:
        monitor = self.options.monitor
        if monitor is None and len(metrics) == 1:
            return metrics[0]
        if indices := _match_metric(self.table, metrics, monitor):
            return metrics[indices[0]]
        raise MissingMetricError.from_available(self.table.source, monitor, metrics)

    def read_long(self, column: int, rows: Rows | None = None, monitor: str | None = None) -> Curves:
        rows_by_name = self._split_runs()
        if len(rows_by_name) == len(self.table) > 1:
            raise NotALogError(f"{self.table.source} has one row for each run, but curves need one for each epoch.")
        runs = self._split_repeats(rows_by_name)
        values, mask = self.table.parse_column(column, rows)
        params = self._extract_params({name: run.rows for name, run in runs.items()}, {column}) if len(runs) > 1 else {}
        return {name: self._build_curve(run, values, mask, params.get(name, {}), monitor) for name, run in runs.items()}

    def _split_runs(self) -> dict[str, Rows]:
        table = self.table
        columns = [table.require_columns(name, table.names)[0] for name in self.options.run_columns]
        if len(columns) > 1:
            return _group_rows(self._format_labels(columns))
        candidates = headers.find_columns(table.names, headers.RUN)
        columns = columns or [column for column in candidates if table.columns[column].strip(CELL_SEPARATOR + " ")]
        if not columns or self._is_row_id(columns[0]):
            return {"": np.arange(len(table))}
        self.data_columns.pop(columns[0], None)
        runs = _group_rows(table.get_cells(columns[0]))
        if "" in runs:
            raise table.build_error(runs[""][0], f"{table.names[columns[0]]!r} is empty: name the run in every row.")
        # A spreadsheet's totals row would otherwise rank as the best run.
        totals = {name for name in runs if len(runs[name]) == 1 and headers.normalize_name(name) in headers.TOTALS}
        return {name: rows for name, rows in runs.items() if name not in totals}

    def _format_labels(self, columns: list[int]) -> list[str]:
        """Return a label such as "lr=0.1 seed=2" for each row."""
        assignments = [[f"{self.table.names[i]}={cell.strip()}" for cell in self.table.get_cells(i)] for i in columns]
        return [" ".join(parts) for parts in zip(*assignments, strict=True)]

    def _is_row_id(self, column: int) -> bool:
        is_id = headers.normalize_name(self.table.names[column]) == "id"
        return is_id and self.timeline.has_counter and len(set(self.table.get_cells(column))) == len(self.table)

    def _split_repeats(self, runs: dict[str, Rows]) -> dict[str, _RunRows]:
        """If a seed or fold column varies within one run name, that name identifies a configuration."""
        columns = [i for i in headers.find_columns(self.table.names, headers.REPEAT) if i in self.data_columns]
        labels = np.array(self._format_labels(columns), object)
        groups = {name: _group_rows(labels[rows].tolist()) for name, rows in runs.items()} if columns else {}
        if not len(runs) < sum(map(len, groups.values())) <= len(self.table) / 2:
            return {name: _RunRows(rows) for name, rows in runs.items()}
        column_cells = [self.table.get_cells(column) for column in columns]
        return {
            f"{name} {label}".strip(): _RunRows(
                rows=runs[name][indices],
                configuration=name,
                repeat=join_repeat_label([parse_param_value(cells[runs[name][indices[0]]]) for cells in column_cells]),
            )
            for name, repeats in groups.items()
            for label, indices in repeats.items()
        }

    def _extract_params(self, runs: dict[str, Rows], excluded_columns: set[int]) -> dict[str, dict[str, Any]]:
        """Return each run's values in the columns that are constant within every run."""
        params: dict[str, dict[str, Any]] = {name: {} for name in runs}
        for column in sorted(self.data_columns.keys() - excluded_columns):
            cells = np.array(self.table.get_cells(column), object)
            if all((cells[rows] == cells[rows[0]]).all() for rows in runs.values()):
                for name, rows in runs.items():
                    if cells[rows[0]]:
                        params[name][self.table.names[column]] = self.table.parse_param_cell(cells[rows[0]])
        return params

    def _read_wide(self, run_names: dict[int, str], monitor: str | None) -> Curves:
        all_rows = _RunRows(np.arange(len(self.table)))
        curves: Curves = {}
        for column, name in run_names.items():
            unique_name = name if name not in curves else f"{name} (column {column + 1})"
            curve = self._build_curve(all_rows, *self.table.parse_column(column), params={}, monitor=monitor)
            curves[unique_name] = replace(curve, seconds=None)  # One time column cannot apply to every run.
        return curves

    def _read_transposed(self, epoch_by_column: dict[int, int]) -> Curves:
        """Read a table with one row per run and one column per epoch."""
        table = self.table
        epochs = np.array(list(epoch_by_column.values()), float)
        if (np.diff(epochs) <= 0).any():
            raise LogError(f"{table.source}: the epochs in its header must increase, or add a column named epoch.")
        epochs += epochs[0] == 0
        runs = self._split_runs()
        if "" in runs:
            runs = _group_rows([str(row) for row in range(len(table))] if table.names[0] else table.get_cells(0))
        for rows in runs.values():
            if len(rows) > 1:
                raise table.build_error(rows[1], "this run already has a row: give each run a unique name.")
        columns = [table.parse_column(column) for column in epoch_by_column]
        values = np.column_stack([numbers for numbers, _ in columns])
        mask = np.column_stack([has_number for _, has_number in columns])
        params = self._extract_params(runs, set(epoch_by_column))
        monitor = self.options.monitor
        return {
            name: LoggedCurve(epochs[mask[row]], values[row, mask[row]], params=params[name], monitor=monitor)
            for name, (row,) in runs.items()
        }

    def _build_curve(
        self, run: _RunRows, values: FloatArray, mask: Mask, params: dict[str, Any], monitor: str | None
    ) -> LoggedCurve:
        table = self.table
        rows = self.timeline.select_latest_run(run.rows) if self.options.is_tailing else run.rows
        metric_rows = rows[mask[rows]]
        if not len(metric_rows):
            return LoggedCurve(epochs=np.empty(0), values=np.empty(0))
        is_nan = np.isnan(values[metric_rows])
        recovery_count = (is_nan[:-1] & ~is_nan[1:]).sum()
        if 3 * is_nan.sum() >= len(is_nan) and recovery_count > 2:
            cause = "NaN means diverged, but numbers repeatedly follow it. Use an empty cell for a missing value."
            raise table.build_error(metric_rows[is_nan][0], cause)
        metric_rows, epochs = self.timeline.assign_epochs(rows, metric_rows)
        return LoggedCurve(
            epochs=epochs,
            values=values[metric_rows],
            seconds=self.timeline.compute_seconds(metric_rows, epochs),
            params=table.params | params,
            monitor=monitor or self.options.monitor,
            max_epochs=table.max_epochs,
            unit=self.timeline.unit,
            writer=table.writer,
            configuration=run.configuration,
            repeat=run.repeat,
        )
