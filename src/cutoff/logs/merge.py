"""Merging of all sources into uniquely named curves. A run that a framework logs to several files counts once."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from cutoff.errors import warn_user
from cutoff.logs.errors import abbreviate_names
from cutoff.logs.logged import Curves, LoggedCurve
from cutoff.logs.sources import MMENGINE_DIRECTORY, STANDARD_NAMES, Source, get_output_directory


@dataclass(eq=False)
class ParsedLog:
    """One run from `source`, or one table of several runs. `has_counter` is false without an epoch or step column."""

    source: Source
    curves: Curves
    has_counter: bool = True

    @property
    def first_curve(self) -> LoggedCurve:
        return next(iter(self.curves.values()))


def drop_secondary_sources(sources: list[Source]) -> list[Source]:
    """Remove the files that a framework writes in addition to its primary log."""
    primary = [source for source in sources if source.files[0].name in STANDARD_NAMES]
    table_paths = {source.run_path for source in primary if source.kind == "table"}
    mmengine = {source.run_path: source for source in primary if source.files[0].parent.name == MMENGINE_DIRECTORY}

    def is_secondary(source: Source) -> bool:
        if mmengine_log := mmengine.get(source.run_path) or mmengine.get(source.run_path.parent):
            return source is not mmengine_log
        return source.kind in ("events", "json") and source.run_path in table_paths

    return [source for source in sources if not (source.is_discovered and is_secondary(source))]


def has_trainer_state(source: Source, sources: list[Source]) -> bool:
    """Return whether `source` is the event files of a Trainer whose state is in `sources`."""
    directories = {source.run_path, *source.run_path.parents}
    states = (other.files[0] for other in sources if other.is_trainer_state)
    return source.kind == "events" and not directories.isdisjoint(map(get_output_directory, states))


def drop_duplicates(logs: list[ParsedLog]) -> list[ParsedLog]:
    return _drop_summaries(_drop_duplicate_output(_merge_trainer_logs(logs)))


def _merge_trainer_logs(logs: list[ParsedLog]) -> list[ParsedLog]:
    """Merge a Trainer's state (the horizon) with its event files (the arguments and any later evaluations).

    Runs that share an `output_dir` overwrite each other's states, so event files that match no state are runs too.
    """
    states = defaultdict(list)
    for log in logs:
        if log.source.is_trainer_state:
            states[get_output_directory(log.source.files[0])].append(log)
    merged = []
    for log in logs:
        path = log.source.run_path
        directories = [path, *path.parents] if states and log.source.kind == "events" else []
        candidates = (state for directory in directories for state in states.get(directory, []))
        state = next((state for state in candidates if state.first_curve.is_same_run(log.first_curve)), None)
        if state is None:
            merged.append(log)
            continue
        longer_curve = max(state.first_curve, log.first_curve, key=len)
        params = log.first_curve.params | state.first_curve.params
        state.curves = {"": replace(longer_curve, params=params, max_epochs=state.first_curve.max_epochs)}
    return merged


def _drop_duplicate_output(logs: list[ParsedLog]) -> list[ParsedLog]:
    """Saved output duplicates any structured logs at lower precision. A job's stdout and stderr are one run."""
    outputs = dict.fromkeys(log for log in logs if log.first_curve.writer == "script" and log.source.is_discovered)
    if outputs and any(log.first_curve.writer != "script" and log.has_counter for log in logs):
        labels = [log.source.label for log in outputs]
        warn_user(f"Saved output is skipped because structured logs exist: {abbreviate_names(labels)}.")
        return [log for log in logs if log not in outputs]
    first_streams: dict[Path, ParsedLog] = {}
    unique_logs = []
    for log in logs:
        first = first_streams.setdefault(log.source.run_path, log) if log.first_curve.writer == "script" else log
        if first.source is log.source or not first.first_curve.is_same_run(log.first_curve):
            unique_logs.append(log)
    return unique_logs


def _drop_summaries(logs: list[ParsedLog]) -> list[ParsedLog]:
    """If other logs exist, a discovered table without a counter column is a summary of them."""
    run_logs = [log for log in logs if log.has_counter or not log.source.is_discovered]
    summaries = [log.source.label for log in logs if not log.has_counter and log.source.is_discovered]
    if run_logs and summaries:
        warn_user(f"Tables with no epoch column are skipped: {abbreviate_names(summaries)}.")
    return run_logs or logs


def merge_curves(logs: list[ParsedLog]) -> Curves:
    """Keep the run names from tables, and prefix them with the source name if they collide."""
    run_names = [name for log in logs for name in log.curves if name]
    source_names = _name_sources([log.source for log in logs])
    unique_names = set(run_names)
    has_collision = len(unique_names) < len(run_names) or (len(logs) > 1 and not unique_names.isdisjoint(source_names))
    curves = {}
    for source_name, log in zip(source_names, logs, strict=True):
        for name, curve in log.curves.items():
            if name and (has_collision or curve.configuration == ""):
                curves[f"{source_name}/{name}"] = curve.add_namespace(source_name)
            else:
                curves[name or source_name] = curve
    return curves


def _name_sources(sources: list[Source]) -> list[str]:
    """Name each source by its path relative to the common directory. A source with several runs is numbered."""
    paths = [os.path.abspath(source.run_path) for source in sources]
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [Path(os.path.relpath(path, root)).as_posix() for path in paths]
    named_files = [(name, source.files[0]) for name, source in zip(names, sources, strict=True)]
    file_counts = Counter(name for name, _ in set(named_files))
    names = [name if file_counts[name] == 1 else f"{name} ({file.name})" for name, file in named_files]
    run_counts = Counter(names)
    run_numbers: Counter[str] = Counter()
    unique_names = []
    for name in names:
        run_numbers[name] += 1
        unique_names.append(name if run_counts[name] == 1 else f"{name} #{run_numbers[name]}")
    return unique_names
