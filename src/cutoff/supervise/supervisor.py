"""The main loop, which starts the script, reports its points and terminates it.

A separate thread forwards and parses the output, so that slow sweep storage never blocks the script. The main thread
reads the points from a queue. An error in parsing or reporting disables monitoring, and training continues.
"""

import math
import os
import queue
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cutoff.logs.numbering import Point
from cutoff.report.text import escape_text
from cutoff.supervise.forwarder import OutputForwarder
from cutoff.supervise.job import Job
from cutoff.supervise.process import EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND, EXIT_SIGNAL_BASE, ChildProcess
from cutoff.supervise.reporter import RunReporter
from cutoff.supervise.scanner import OutputScanner
from cutoff.supervise.tailer import LogTailer

_POLL_INTERVAL = 0.1
_MIN_SECONDS_FOR_FLUSH_WARNING = 10.0
_TERMINATING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# A script that winds down may still report the epoch in progress, and one whose output was on its way.
_MAX_REPORTS_WHILE_TERMINATING = 2


class Supervisor:
    """Installs signal handlers and reaps all children, so it needs a dedicated process."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._queue: queue.SimpleQueue[list[Point]] = queue.SimpleQueue()
        self._child = ChildProcess(job.kill_after, on_exit=lambda: self._queue.put([]))
        self._forwarder = OutputForwarder(self._parse_output)
        self._reporter = RunReporter(job, self._print_message)
        self._source = OutputScanner(job) if job.logs is None else LogTailer(job.logs, job, self._child.find_pids)
        self._points_after_exit: list[Point] = []
        self._is_disabled = False
        self._has_warned = False
        self._signal_count = 0
        self._report_count_at_signal = 0
        self._start_time = time.monotonic()

    def run_job(self) -> int:
        """Run the script until it exits or is stopped, and return the exit code for this process."""
        warnings.showwarning = lambda message, *args, **kwargs: self._print_message(f"warning: {message}")
        with self._disable_on_error():
            if self._reporter.should_skip_repeat():
                return 0
        try:
            self._start_child()
        except OSError as error:
            self._print_message(f"error: cannot run {self._job.command[0]!r}: {error.strerror}.")
            return EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_NOT_EXECUTABLE
        while self._child.exit_code is None and not self._reporter.is_stopped:
            self._report_new_points()
        exit_code = self._child.exit_code
        if exit_code is None:
            self._child.terminate_group(include_detached=True)
            self._forwarder.drain_output()
            self._close_run(has_failed=False)
            return 0
        self._child.wait_for_group(timeout=1.0)  # Lets processes such as `tee` exit after the script.
        has_failed = exit_code != 0 or self._is_terminating()
        self._child.terminate_group(include_detached=has_failed)
        self._forwarder.drain_output()
        self._report_remaining_points(has_failed)
        self._close_run(exit_code != 0 or self._is_terminating())
        return self._propagate_exit(exit_code)

    def _is_terminating(self) -> bool:
        """Tell whether the script has been asked to end, and has not trained on since."""
        signal_count = sum(self._child.forwarded_signals[number] for number in _TERMINATING_SIGNALS)
        if signal_count > self._signal_count:
            self._signal_count = signal_count
            self._report_count_at_signal = self._reporter.report_count
        later_count = self._reporter.report_count - self._report_count_at_signal
        return signal_count > 0 and later_count <= _MAX_REPORTS_WHILE_TERMINATING

    def _start_child(self) -> None:
        environment = dict(os.environ)
        if not os.isatty(self._forwarder.stdout_fd):  # Python would buffer 8 KB of output.
            environment["PYTHONUNBUFFERED"] = "1"
        self._child.start_command(self._job.command, environment, self._forwarder.stdout_fd, self._forwarder.stderr_fd)
        self._forwarder.start_thread()
        signal.signal(signal.SIGWINCH, self._handle_resize)

    def _handle_resize(self, signal_number: int, frame: object) -> None:
        self._forwarder.copy_window_size()
        self._child.signal_group(signal_number)

    def _print_message(self, message: str) -> None:
        self._forwarder.print_line(f"cutoff: {escape_text(message)}")

    @contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._is_disabled = True
            self._print_message(f"warning: training continues, but is no longer monitored: {error}")

    def _parse_output(self, data: bytes, stream: int) -> None:
        """Queue the points in a chunk of output. This runs in the forwarder's thread."""
        if isinstance(self._source, OutputScanner) and not self._is_disabled:
            with self._disable_on_error():
                if points := self._source.feed_bytes(data, stream):
                    self._queue.put(points)

    def _report_new_points(self) -> None:
        points: list[Point] = []
        with suppress(queue.Empty):
            points = self._queue.get(timeout=_POLL_INTERVAL)
        if self._is_disabled:
            return
        with self._disable_on_error():
            if isinstance(self._source, LogTailer):
                old_points, points = self._source.poll_points()
                self._report_points(old_points, can_stop=False)
            if self._child.exit_code is not None:
                self._points_after_exit += points
                return
            self._report_points(points, can_stop=not self._is_terminating())
            has_timed_out = time.monotonic() - self._start_time > self._source.METRIC_TIMEOUT
            is_overdue = self._source.is_metric_overdue or has_timed_out
            if is_overdue and not (self._has_warned or self._reporter.report_count):
                self._has_warned = True
                self._print_message(f"warning: training continues with no reports so far. {self._source.diagnostic}")

    def _report_remaining_points(self, has_failed: bool) -> None:
        if self._is_disabled:
            return
        with self._disable_on_error():
            had_live_reports = self._reporter.report_count > 0
            points = self._points_after_exit
            while not self._queue.empty():
                points += self._queue.get()
            points += self._source.flush_points()
            # A stop after the exit saves no epochs, so it is allowed only to record a divergence.
            self._report_points(points[:-1], can_stop=False)
            self._report_points(points[-1:], can_stop=any(not math.isfinite(point.value) for point in points[-1:]))
            duration = time.monotonic() - self._start_time
            if not self._reporter.report_count and not has_failed:
                self._print_message(f"warning: no values were reported. {self._source.diagnostic}")
            elif not had_live_reports and len(points) > 2 and duration > _MIN_SECONDS_FOR_FLUSH_WARNING:
                self._print_message("warning: all values arrived at exit, too late to stop the run: flush after each.")

    def _report_points(self, points: list[Point], can_stop: bool) -> None:
        for point in points:
            self._reporter.report_point(point, self._source.unit, can_stop=can_stop)

    def _close_run(self, has_failed: bool) -> None:
        with self._disable_on_error():
            is_interrupted = bool(self._child.forwarded_signals)
            self._reporter.close_run(aborted=has_failed or self._is_disabled, interrupted=is_interrupted)

    def _propagate_exit(self, exit_code: int) -> int:
        # After Ctrl-C, a shell aborts its loop only if the child was terminated by SIGINT.
        if exit_code == -signal.SIGINT and signal.SIGINT in self._child.forwarded_signals and os.isatty(0):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        return exit_code if exit_code >= 0 else EXIT_SIGNAL_BASE - exit_code
