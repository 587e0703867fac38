"""Parsing of the script's live output within a CPU budget, and detection of a missing metric."""

import difflib
import re
import time

from cutoff.logs.headers import normalize_name
from cutoff.logs.logged import Unit
from cutoff.logs.numbering import Point
from cutoff.logs.output import OutputParser
from cutoff.metric import format_missing_metric
from cutoff.supervise.job import Job

# A token bucket of CPU seconds for parsing. While it is empty, the output is subsampled.
_BUDGET_REFILL_RATE = 0.02
_MAX_BUDGET_SECONDS = 0.3
_MAX_PENDING_STEPS = 5
_EVALUATION_PREFIX = re.compile(r"(val|valid|validation|eval|test)(?![a-z])", re.IGNORECASE)


class OutputScanner:
    """`is_metric_overdue` becomes true when the output indicates that the metric should have been printed."""

    METRIC_TIMEOUT = 900

    def __init__(self, job: Job) -> None:
        self.is_metric_overdue = False
        self._parser = OutputParser(job.monitor, job.pattern, unit=job.unit, horizon=job.horizon)
        self._job = job
        self._budget = _MAX_BUDGET_SECONDS
        self._last_feed_time = time.monotonic()
        self._first_epoch: float | None = None

    def feed_bytes(self, data: bytes, stream: int) -> list[Point]:
        now = time.monotonic()
        self._budget = min(_MAX_BUDGET_SECONDS, self._budget + _BUDGET_REFILL_RATE * (now - self._last_feed_time))
        self._last_feed_time = now
        cpu_start = time.thread_time()
        previous_line_count = self._parser.parsed_line_count
        points = self._parser.feed_bytes(data, stream, subsample=self._budget < 0)
        if self._parser.parsed_line_count > previous_line_count and self._budget >= 0:
            self._budget -= time.thread_time() - cpu_start
        if self._parser.assigner.pending_step_count >= _MAX_PENDING_STEPS:
            self.is_metric_overdue = True
        elif not self.is_metric_overdue and not self._parser.assigner.has_matched:
            self.is_metric_overdue = self._detect_missing_metric()
        return points

    def flush_points(self) -> list[Point]:
        return self._parser.flush_points()

    @property
    def unit(self) -> Unit:
        return self._parser.assigner.unit

    @property
    def diagnostic(self) -> str:
        """A message that explains why there are no points, and lists the names in the output."""
        if self._parser.assigner.pending_step_count:
            return "Only the last value of each epoch is reported: to report every value, pass --max-steps."
        names = list(self._parser.name_counts.copy())
        if self._job.pattern is not None:
            return f"No line has matched --pattern with a number. Names seen: {', '.join(map(repr, names)) or 'none'}."
        return f"{format_missing_metric(self._job.monitor, names)} For other formats, use --pattern or --logs."

    def _detect_missing_metric(self) -> bool:
        """Return whether several evaluations, or a fifth of the horizon, have passed without the metric."""
        name_counts = self._parser.name_counts
        repeated = [name for name, count in name_counts.items() if count > 1]
        similar = difflib.get_close_matches(normalize_name(self._job.monitor), map(normalize_name, repeated), 1, 0.8)
        if similar or any(map(_EVALUATION_PREFIX.match, repeated)):
            return True
        threshold = max(3.0, (self._job.horizon or 0) / 5)
        if not self._parser.last_counters:
            return max(name_counts.values(), default=0) > threshold
        counter = self._parser.last_counters.get(self._job.unit or "epoch")
        if counter is None:
            return False
        if self._first_epoch is None or counter.number < self._first_epoch:
            self._first_epoch = counter.number
        return counter.number - self._first_epoch >= threshold
