"""Reporting of a script's points to a `Run`, and printing of the resulting decision."""

import time
from collections.abc import Callable

from cutoff.curve import Curve
from cutoff.decision import Decision
from cutoff.logs.logged import Unit
from cutoff.logs.numbering import Point
from cutoff.run import Run
from cutoff.supervise.job import Job
from cutoff.sweep import Sweep


class RunReporter:
    """Opens the run at the first report, so that a misspelled `monitor` is never stored in a new sweep."""

    def __init__(self, job: Job, print_message: Callable[[str], None]) -> None:
        self.report_count = 0
        self.is_stopped = False
        self._job = job
        self._print_message = print_message
        self._run: Run | None = None
        self._has_printed_decision = False
        self._start_time = time.monotonic()
        self._seconds_offset = 0.0
        self._restart_count = 0
        self._epoch_offset = 0.0
        self._epoch = 0.0

    def should_skip_repeat(self) -> bool:
        """Return whether the other repeats have already stopped this run's configuration.

        A decision on an earlier attempt of this same run is ignored, because the script may have changed.
        """
        job = self._job
        if job.repeat is None or job.sweep is None or not Sweep.exists(job.sweep):
            return False
        decision = self._open_run(job.unit or "epoch").decision
        if decision is None or decision.epoch:
            return False
        self._print_decision(decision)
        return decision.stop

    def report_point(self, point: Point, unit: Unit, *, can_stop: bool) -> None:
        if self.is_stopped:
            return
        run = self._open_run(unit)
        if point.restart_count != self._restart_count:
            self._restart_count = point.restart_count
            self._epoch_offset = self._epoch
            self._print_message(f"the script's {unit} counter restarted: the run continues from {self._epoch:g}.")
        if not self.report_count:
            self._restore_offsets(run.curve, point)
        self._epoch = self._epoch_offset + point.epoch
        self.report_count += 1
        seconds = round(self._seconds_offset + time.monotonic() - self._start_time, 4)
        # A stop after the last epoch would only interrupt the final checkpoint.
        is_last_epoch = self._epoch == self._job.horizon
        decision = run.report(self._epoch, point.value, seconds=seconds, can_stop=can_stop and not is_last_epoch)
        if self.report_count == 1 and self._job.checkpoint is not None:
            run.checkpoint = self._job.checkpoint
        if decision.reason is not None:
            self._print_decision(decision)
        self.is_stopped = decision.stop

    def close_run(self, *, aborted: bool, interrupted: bool) -> None:
        job = self._job
        should_record_abort = job.sweep is not None and aborted and (Sweep.exists(job.sweep) or not interrupted)
        if self._run is not None or should_record_abort:
            self._open_run(job.unit or "epoch").close(aborted=aborted)

    def _restore_offsets(self, previous: Curve, point: Point) -> None:
        """Continue the epochs and seconds of the `previous` attempt, if the first `point` resumes it."""
        # A resumed script prints no epoch 0. If it is zero-based, it appears to repeat the last epoch with a new value.
        is_zero_based = len(previous) > 1 and point.epoch == previous.epochs[-1] and point.value != previous.values[-1]
        if is_zero_based and self._job.logs is None and self._job.unit is None:
            self._epoch_offset = 1.0
        if previous.seconds is not None:
            is_retained = previous.epochs < self._epoch_offset + point.epoch
            self._seconds_offset = float(previous.seconds[is_retained].max(initial=0.0))

    def _print_decision(self, decision: Decision) -> None:
        if self._job.verbose and not self._has_printed_decision:
            self._has_printed_decision = True
            self._print_message(f"{self._job.monitor!r}: {decision}")

    def _open_run(self, unit: Unit) -> Run:
        if self._run is not None:
            return self._run
        job = self._job
        if job.sweep is None:
            self._run = Run(mode=job.mode, monitor=job.monitor, max_epochs=job.horizon, **job.options)
            return self._run
        sweep = Sweep(job.sweep, mode=job.mode, monitor=job.monitor, task=job.task, verbose=job.verbose)
        self._run = sweep.run(
            job.name,
            params=job.params,
            captured=job.captured,
            repeat=job.repeat,
            unit=unit,
            max_epochs=job.horizon,
            **job.options,
        )
        return self._run
