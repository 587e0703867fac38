"""`read_logs`, which dispatches paths and objects to the readers and handles their errors."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from cutoff.errors import ParameterError, warn_user
from cutoff.extras import MissingExtraError
from cutoff.logs import headers
from cutoff.logs.delimited import read_delimited
from cutoff.logs.errors import LogError, MissingMetricError, NotALogError, abbreviate_names
from cutoff.logs.events import read_events
from cutoff.logs.hyperparams import find_horizon_param, load_params
from cutoff.logs.json_logs import read_json
from cutoff.logs.layouts import extract_curves
from cutoff.logs.logged import Curves, LoggedCurve
from cutoff.logs.merge import ParsedLog, drop_duplicates, drop_secondary_sources, has_trainer_state, merge_curves
from cutoff.logs.objects import read_object, read_sweep
from cutoff.logs.options import ReadOptions
from cutoff.logs.output import compile_pattern, read_output
from cutoff.logs.sources import STANDARD_NAMES, Source, find_sources
from cutoff.logs.table import Table
from cutoff.params import sanitize_params
from cutoff.sweep import Sweep

MAX_RUNS = 100_000


def read_logs(
    logs: Any,
    monitor: str | None = None,
    *,
    run_column: str | Sequence[str] | None = None,
    epoch_column: str | None = None,
    pattern: str | None = None,
    skip_doubtful: bool = False,
    task: str | None = None,
) -> Curves:
    """Return each run's curve of the metric `monitor`, by run name. Epochs are completed counts, starting at 1.

    `logs` is a file, a directory, a glob or a list of them; or an array with one row per run, a dictionary of runs,
    a DataFrame, a `Sweep` or an Optuna study. `run_column` and `epoch_column` name columns that are not detected,
    and `pattern` is a regular expression for a metric that saved output prints in an unsupported format.
    An invalid or ambiguous file raises `LogError`; with `skip_doubtful` it is skipped with a warning.
    `task` selects a task of a sweep directory, in place of the latest.

    >>> read_logs({"slow": [0.1, None, 0.3]})["slow"].epochs
    array([1., 3.])
    """
    if monitor is not None and not (isinstance(monitor, str) and monitor.strip()):
        raise ParameterError(f"monitor must be the name of a metric, got {monitor!r}.", "monitor")
    options = ReadOptions(
        monitor=monitor,
        run_columns=(run_column,) if isinstance(run_column, str) else tuple(run_column or ()),
        epoch_column=epoch_column,
        pattern=None if pattern is None else compile_pattern(pattern),
        skip_doubtful=skip_doubtful,
        task=task,
    )
    paths = logs if isinstance(logs, list | tuple) and logs else [logs]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        label = os.fspath(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        curves = read_sources(find_sources(paths, monitor), options, label)
    else:
        curves = read_object(logs, options)
    if not curves:
        raise LogError("The logs contain no runs with values.")
    _check_run_count(len(curves))
    return {name: _apply_params(curve) for name, curve in curves.items()}


def _apply_params(curve: LoggedCurve) -> LoggedCurve:
    """Remove secrets from `params`, and take `max_epochs` from them if the log does not give it."""
    if not curve.params:
        return curve
    params = sanitize_params(curve.params)
    return replace(curve, params=params, max_epochs=curve.max_epochs or find_horizon_param(params, curve.unit))


def _check_run_count(run_count: int) -> None:
    if run_count > MAX_RUNS:
        raise LogError(f"The logs contain over {MAX_RUNS:,} runs, which is the limit: read a subset.")


def read_sources(sources: list[Source], options: ReadOptions, label: str) -> Curves:
    """Read the result of `find_sources`. `label` names the searched path in error messages."""
    logs: list[ParsedLog] = []
    metric_errors: dict[str, MissingMetricError] = {}
    run_count = 0
    for source in drop_secondary_sources(sources):
        try:
            source_logs = _read_source(source, options._replace(is_discovered=source.is_discovered))
        except MissingMetricError as error:
            metric_errors[source.label] = error
        except LogError as error:
            _handle_source_error(source, error, options)
        except MissingExtraError as error:
            if not has_trainer_state(source, sources):
                raise
            warn_user(f"The Trainer's event files are skipped, because {error}")
        else:
            logs += source_logs[-1:] if options.is_tailing else source_logs
            run_count += sum(len(log.curves) for log in source_logs)
            _check_run_count(run_count)
    if not logs:
        raise _build_no_logs_error(label, options, list(metric_errors.values()))
    logs = drop_duplicates(logs)
    _warn_missing_metric([source for source in sources if source.label in metric_errors], logs, options.monitor)
    return merge_curves(logs)


def _handle_source_error(source: Source, error: LogError, options: ReadOptions) -> None:
    """Ignore `error` for a discovered file that is unrelated to the metric. Otherwise raise it or warn."""
    if source.is_discovered and (isinstance(error, NotALogError) or not source.may_contain_metric(options.monitor)):
        return
    is_arbitrary_text = source.is_discovered and source.kind == "text"
    if not (options.skip_doubtful or is_arbitrary_text):
        raise error
    warn_user(f"{error} The file is skipped.")


def _build_no_logs_error(label: str, options: ReadOptions, metric_errors: list[MissingMetricError]) -> LogError:
    available = {key for error in metric_errors for key in error.available}
    if available and options.pattern is None:
        return MissingMetricError.from_available(label, options.monitor, available)
    if metric_errors:
        return metric_errors[0]
    return LogError(f"{label}: found no CSV, JSON or TensorBoard logs, nor saved output, that name a metric.")


def _warn_missing_metric(skipped_sources: list[Source], logs: list[ParsedLog], monitor: str | None) -> None:
    """List a text file only if `logs` include saved output, and it is not the other stream of one of those jobs."""
    has_output = any(log.first_curve.writer == "script" for log in logs)
    run_paths = {log.source.run_path for log in logs}
    labels = [
        source.label
        for source in skipped_sources
        if source.kind != "text" or (has_output and source.run_path not in run_paths)
    ]
    if labels:
        warn_user(f"Logs with no values of {monitor!r} are skipped: {abbreviate_names(labels)}.")


def _read_source(source: Source, options: ReadOptions) -> list[ParsedLog]:
    match source.kind:
        case "sweep":
            sweep = Sweep(source.run_path.absolute(), task=options.task, verbose=False)
            return [ParsedLog(source, read_sweep(sweep, options.monitor))]
        case "text":
            return _read_output_or_table(source, options)
        case "events":
            tables = read_events(source.label, source.run_path, source.files, options.monitor)
        case "table" | "json":
            tables = [_read_table(source, options)]
    has_run_directory = source.kind == "events" or source.files[0].name in STANDARD_NAMES
    params = load_params(source.run_path) if has_run_directory and not options.is_tailing else {}
    for table in tables:
        table.params = params or table.params
    return [_parse_table(source, table, options) for table in tables]


def _parse_table(source: Source, table: Table, options: ReadOptions) -> ParsedLog:
    has_counter = options.epoch_column is not None or headers.has_counter_column(table.names)
    return ParsedLog(source, extract_curves(table, options), has_counter)


def _read_output_or_table(source: Source, options: ReadOptions) -> list[ParsedLog]:
    curves, names = read_output(source.files[0], options)
    logs = [ParsedLog(source, {"": curve}) for curve in curves]
    if options.pattern is not None and not logs:
        raise MissingMetricError(f"{source.label}: no line matches the pattern with a number.")
    # A single value may come from the title line of a table.
    if options.pattern is not None or sum(map(len, curves)) > 1:
        return logs
    try:
        return [_parse_table(source, _read_table(source, options), options)]
    except LogError:
        if logs:
            return logs
        if names:
            raise MissingMetricError.from_available(source.label, options.monitor, names) from None
        raise


def _read_table(source: Source, options: ReadOptions) -> Table:
    path = source.files[0]
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            lines = stream if options.is_complete else _drop_partial_line(stream)
            if source.kind == "json":
                is_json_lines = path.suffix.lower() != ".json"
                return read_json(source.label, "".join(lines if is_json_lines else stream), is_json_lines=is_json_lines)
            table = read_delimited(source.label, lines, options)
    except UnicodeDecodeError:
        raise LogError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    if path.name == "metrics.csv" and path.parent.name.startswith("version_"):
        table.epoch_numbering = "zero_based"  # A resumed Lightning log has no epoch 0 to infer this from.
    return table


def _drop_partial_line(lines: Iterator[str]) -> Iterator[str]:
    """Skip an unterminated last line, in which 0.5 may be a prefix of 0.57."""
    return (line for line in lines if line.endswith(("\n", "\r")))
