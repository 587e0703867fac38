"""Polling of log files while the script writes them, using the same readers as replay.

The path may also contain the logs of earlier runs, so only files that changed since the script started are read.
Concurrent jobs may write there too. An event file names its writer process, and a pre-existing log in a subdirectory
that is only appended to is attributed to another job. If more than one run remains, `LogError` is raised.

The logs are parsed in full after each change, and the polling interval is proportional to the parsing time.
"""

import os
import re
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cutoff.logs.errors import LogError, abbreviate_names
from cutoff.logs.logged import Curves, LoggedCurve, Unit
from cutoff.logs.numbering import Point
from cutoff.logs.options import ReadOptions
from cutoff.logs.read import read_sources
from cutoff.logs.sources import Source, find_sources
from cutoff.supervise.job import Job

_MIN_POLL_INTERVAL = 0.1
_MAX_POLL_INTERVAL = 30.0
_INTERVAL_PER_CPU_SECOND = 20
_MAX_FAILED_READS = 5
_MAX_INITIAL_LOGS = 8
# An event file's name ends with its writer's host name, its PID and a counter.
_EVENT_FILE_WRITER = re.compile(r"\.tfevents\.\d+\.(?P<host>.+)\.(?P<pid>\d{1,9})\.\d+(?:\.v2)?$")


class _FileStat(NamedTuple):
    size: int
    mtime_ns: int


class LogTailer:
    """Must be created before the script starts. `get_child_pids` returns the PIDs of the script's processes."""

    METRIC_TIMEOUT = 180

    def __init__(self, path: str, job: Job, get_child_pids: Callable[[], set[int]]) -> None:
        self.is_metric_overdue = False
        self.diagnostic = f"{path}: no log at this path has changed."
        # Event files label every counter as a step, so the unit of the job's horizon applies.
        self.unit: Unit = job.unit or "epoch"
        self._path = path
        self._options = ReadOptions(monitor=job.monitor, unit=job.unit, is_tailing=True)
        self._get_child_pids = get_child_pids
        self._is_foreign: dict[Path, bool] = {}
        sources = self._find_sources()
        self._initial_stats = _stat_files(sources)
        self._initial_curves = self._read_initial_curves(sources)
        self._last_stats: dict[Path, _FileStat] = {}
        self._failed_read_count = 0
        self._last_epoch = 0.0
        self._next_poll_time = 0.0

    def poll_points(self, *, is_final: bool = False) -> tuple[list[Point], list[Point]]:
        """Return the unreported points in two lists: those that predate the script's start, and the new ones."""
        if time.monotonic() < self._next_poll_time and not is_final:
            return [], []
        cpu_start = time.thread_time()
        sources = self._filter_changed(self._find_sources())
        stats = _stat_files(sources)
        curve = self._read_run(sources, is_final) if sources and (is_final or stats != self._last_stats) else None
        self._last_stats = stats
        interval = _INTERVAL_PER_CPU_SECOND * (time.thread_time() - cpu_start)
        self._next_poll_time = time.monotonic() + min(_MAX_POLL_INTERVAL, max(_MIN_POLL_INTERVAL, interval))
        if curve is None:
            return [], []
        initial_curves = [] if self._last_epoch else self._initial_curves.values()
        old_count = max((len(initial) for initial in initial_curves if _is_continuation(curve, initial)), default=0)
        if old_count == len(curve) and not is_final:  # The file has changed, but contains only the earlier run.
            return [], []
        is_new = curve.epochs > self._last_epoch
        points = list(map(Point, curve.epochs[is_new].tolist(), curve.values[is_new].tolist(), strict=True))
        self._last_epoch = max(self._last_epoch, float(curve.epochs[-1]))
        return points[:old_count], points[old_count:]

    def flush_points(self) -> list[Point]:
        old_points, new_points = self.poll_points(is_final=True)
        return old_points + new_points

    def _find_sources(self) -> list[Source]:
        try:
            return [source for source in find_sources([self._path], self._options.monitor) if source.kind != "sweep"]
        except (LogError, OSError) as error:  # The path does not exist yet, or a checkpoint was deleted concurrently.
            self.diagnostic = str(error)
            return []

    def _filter_changed(self, sources: list[Source]) -> list[Source]:
        """Restrict `sources` to the files that this job has changed."""
        stats = _stat_files(sources)
        changed_paths = {path for path, stat in stats.items() if stat != self._initial_stats.get(path)}
        for source in sources:
            for path in changed_paths.intersection(source.files).difference(self._is_foreign):
                self._is_foreign[path] = self._is_from_other_job(source, path, stats[path])
                if self._is_foreign[path]:
                    self.diagnostic = f"{path} appears to belong to another job. If it does not, pass it to --logs."
        own_paths = {path for path in changed_paths if not self._is_foreign[path]}
        filtered = [replace(source, files=[path for path in source.files if path in own_paths]) for source in sources]
        return [source for source in filtered if source.files]

    def _is_from_other_job(self, source: Source, path: Path, stat: _FileStat) -> bool:
        if writer := _EVENT_FILE_WRITER.search(path.name):
            is_alive = writer["host"] == os.uname().nodename and os.path.exists(f"/proc/{writer['pid']}")
            return is_alive and int(writer["pid"]) not in self._get_child_pids()
        is_in_subdirectory = source.is_discovered and path.parent != Path(self._path).expanduser()
        if not is_in_subdirectory or path not in self._initial_stats or stat.size <= self._initial_stats[path].size:
            return False
        initial = self._initial_curves.get(path)
        current = self._read_longest_curve(source)
        return initial is None or current is None or _is_continuation(current, initial)

    def _read_initial_curves(self, sources: list[Source]) -> dict[Path, LoggedCurve]:
        """Read the most recent logs that the script could append to. Writers never reopen event files."""
        logs = [source for source in sources if source.kind != "events" and source.files[0] in self._initial_stats]
        logs.sort(key=lambda source: self._initial_stats[source.files[0]].mtime_ns)
        curves = {source.files[0]: self._read_longest_curve(source) for source in logs[-_MAX_INITIAL_LOGS:]}
        return {path: curve for path, curve in curves.items() if curve is not None}

    def _read_longest_curve(self, source: Source) -> LoggedCurve | None:
        try:
            return max(self._read_curves([source], is_complete=False).values(), key=len)
        except LogError, OSError:
            return None

    def _read_curves(self, sources: list[Source], is_complete: bool) -> Curves:
        with warnings.catch_warnings(action="ignore"):
            return read_sources(sources, self._options._replace(is_complete=is_complete), self._path)

    def _read_run(self, sources: list[Source], is_complete: bool) -> LoggedCurve | None:
        try:
            curves = self._read_curves(sources, is_complete)
        except (LogError, OSError) as error:  # A write may be in progress.
            self.diagnostic = str(error)
            self._failed_read_count += 1
            self.is_metric_overdue = self._failed_read_count >= _MAX_FAILED_READS
            return None
        self._failed_read_count = 0
        longest = max(curves.values(), key=len)
        if not all(longest.is_same_run(curve) for curve in curves.values()):
            names = abbreviate_names(list(curves))
            raise LogError(f"several runs write to {self._path} ({names}): give each its own --logs")
        return longest


def _is_continuation(curve: LoggedCurve, initial: LoggedCurve) -> bool:
    return len(curve) >= len(initial) and curve.is_same_run(initial)


def _stat_files(sources: list[Source]) -> dict[Path, _FileStat]:
    stats = {}
    for path in (path for source in sources for path in source.files):
        with suppress(OSError):
            stat = path.stat()
            stats[path] = _FileStat(stat.st_size, stat.st_mtime_ns)
    return stats
