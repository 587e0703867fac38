"""Readers for Python objects: arrays, dictionaries, DataFrames, sweeps and Optuna studies."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from cutoff.curve import Curve
from cutoff.logs import headers
from cutoff.logs.delimited import read_delimited
from cutoff.logs.errors import LogError, MissingMetricError, NotALogError
from cutoff.logs.json_logs import build_json_table
from cutoff.logs.layouts import extract_curves
from cutoff.logs.logged import Curves, LoggedCurve, Unit
from cutoff.logs.options import ReadOptions
from cutoff.logs.studies import read_study
from cutoff.record import RunSummary
from cutoff.state import RunState, StopCause
from cutoff.sweep import Sweep


def read_object(source: Any, options: ReadOptions) -> Curves:
    if isinstance(source, Sweep):
        return read_sweep(source, options.monitor)
    if hasattr(source, "trials") and hasattr(source, "direction"):
        return read_study(source, options.monitor)
    if table_curves := _read_tabular("The data", source, options, may_be_runs=True):
        return {name or "run": curve for name, curve in table_curves.items()}
    if not isinstance(source, Iterable) or getattr(source, "ndim", 1) == 0:
        raise TypeError(f"logs must be a path, an array, a dictionary, a DataFrame or a sweep, got {source!r}.")
    curves = {}
    for key, run in source.items() if isinstance(source, Mapping) else enumerate(source):
        name = str(key)
        run_curves = _read_tabular(f"The run {key!r}", run, options, may_be_runs=False)
        for inner_name, curve in (run_curves or {"": _convert_run(name, run, options.monitor)}).items():
            if inner_name:
                curves[f"{name}/{inner_name}"] = curve.add_namespace(name)
            elif len(curve):
                curves[name or "run"] = curve
    return curves


def _read_tabular(label: str, source: Any, options: ReadOptions, *, may_be_runs: bool) -> Curves | None:
    """Read a DataFrame, or a dictionary of columns such as a Keras history. Return None for other objects."""
    if hasattr(source, "columns") and hasattr(source, "to_csv"):
        return extract_curves(read_delimited(label, io.StringIO(source.to_csv(), newline=""), options), options)
    if not isinstance(source, Mapping) or any(isinstance(item, Curve | Mapping) for item in source.values()):
        return None
    if options.monitor and headers.match_columns(list(map(str, source)), options.monitor):
        columns = {key: np.asarray(column, object).tolist() for key, column in source.items()}
        return extract_curves(build_json_table(label, columns), options)
    if not may_be_runs or "loss" in source or "val_loss" in source:
        raise MissingMetricError.from_available(label, options.monitor, map(str, source))
    return None


def _convert_run(name: str, run: Any, monitor: str | None) -> LoggedCurve:
    """Validate and convert a `Curve` or a sequence of values."""
    if not isinstance(run, Curve):
        return _convert_values(name, run, monitor)
    epochs = np.asarray(run.epochs, float)
    values = np.asarray(run.values, float)
    seconds = None if run.seconds is None else np.asarray(run.seconds, float)
    if epochs.ndim != 1 or values.shape != epochs.shape or (seconds is not None and seconds.shape != epochs.shape):
        raise LogError(f"The run {name!r} needs one value for each epoch, got {values.shape} for {epochs.shape}.")
    if not (np.isfinite(epochs).all() and (np.diff(epochs, prepend=0) > 0).all()):
        raise LogError(f"The epochs of the run {name!r} must be positive and increasing, got {epochs[:5].tolist()}...")
    if seconds is not None and not (np.isfinite(seconds) & (seconds >= 0)).all():
        raise LogError(f"The seconds of the run {name!r} must be finite and at least 0, or None for all.")
    curve = run if isinstance(run, LoggedCurve) else LoggedCurve(epochs, values, monitor=monitor)
    return replace(curve, epochs=epochs, values=values, seconds=seconds)


def _convert_values(name: str, run: Any, monitor: str | None) -> LoggedCurve:
    """As in `Run.report`, None means not evaluated and NaN means diverged."""
    if isinstance(run, Mapping | str):
        raise LogError(f"The run {name!r} must be a list of numbers, a curve or a table, got {run!r:.60}.")
    try:
        items = run.tolist() if hasattr(run, "tolist") else list(run)
        values = np.array([float(item) for item in items if item is not None])
    except TypeError, ValueError:
        raise LogError(
            f"The run {name!r} must be a list of numbers, one for each epoch, got {run!r:.60}. "
            "An array needs a row for each run and a column for each epoch."
        ) from None
    epochs = np.array([epoch for epoch, item in enumerate(items, 1) if item is not None], float)
    # Keep only the first trailing NaN, so that NaN padding does not count as saved epochs.
    end = np.flatnonzero(~np.isnan(values)).max(initial=-1) + 2
    return LoggedCurve(epochs[:end], values[:end], monitor=monitor)


def _get_ranking_state(run: RunSummary) -> RunState:
    """Return the state in which `Sweep.add` gives a curve the rank that `run` has."""
    if run.out is not None and run.state is RunState.RUNNING:
        return RunState.ABORTED
    return RunState.FINISHED if run.cause is StopCause.RULE else run.state


def read_sweep(sweep: Sweep, monitor: str | None) -> Curves:
    if monitor and sweep.monitor and not headers.match_columns([sweep.monitor], monitor):
        raise MissingMetricError.from_available(str(sweep.folder or "The sweep"), monitor, [sweep.monitor])
    curves: Curves = {}
    for run in sweep.runs:
        if not len(run.curve):
            continue
        name = run.name if run.repeat is None else f"{run.name} repeat={run.repeat}"
        curves[name if name not in curves else f"{name} #{len(curves) + 1}"] = LoggedCurve(
            epochs=run.curve.epochs,
            values=run.curve.values,
            seconds=run.curve.seconds,
            params=run.params,
            monitor=sweep.monitor or monitor,
            mode=sweep.mode,
            max_epochs=run.max_epochs,
            unfinished=run.state in ("running", "cut", "aborted"),
            unit=cast(Unit, run.unit),
            configuration=None if run.repeat is None else run.name,
            repeat=run.repeat,
            state=_get_ranking_state(run),
            rank_by=run.rank_by,
        )
    if not curves:
        scope = "yet" if sweep.task is None else f"in the task {sweep.task!r}. Its tasks are {sweep.tasks}"
        raise NotALogError(f"{sweep.folder or 'The sweep'} has no reports {scope}.")
    return curves
