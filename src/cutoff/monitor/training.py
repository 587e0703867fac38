"""One fit, from its start to its end.

The `Run` is created as late as possible, because a framework often reveals the metric only with its first value, and
a misspelt name must never be written to a new directory. Until then, and in a copy, the saved state stands in for it.
"""

import copy
import math
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self

from cutoff.decision import Decision
from cutoff.errors import MetricError, warn_user
from cutoff.metric import format_missing_metric, infer_mode, select_default_metric
from cutoff.migrations import FORMAT, migrate_callback_state
from cutoff.monitor.checkpoints import select_checkpoint
from cutoff.monitor.context import FitContext, StartMode
from cutoff.monitor.factory import RunFactory, reconcile_mode
from cutoff.monitor.failed_fits import call_when_freed, replace_blocking_fits
from cutoff.policy import resolve_rule_mode
from cutoff.run import PathLike, Run
from cutoff.serialization import decode_decision, encode_decision
from cutoff.state import RunState
from cutoff.sweep import Sweep


class TrainingMonitor:
    """Call `start_fit`, then `observe_metrics` or `report_value` after each evaluation, then `end_fit`.

    Attributes:
        metric: The name of the monitored metric. An adapter may set it until the first report.
        epoch: Of the last evaluation, counted from the start of the run.
        offset: The epochs of the run's earlier stages.
        is_closed: The fit has ended, in any way.
        is_unfinished: The fit has started and not ended normally.
    """

    def __init__(self, factory: RunFactory) -> None:
        self.factory = factory
        self.context = FitContext()
        self.metric: str | None = None
        self.mode: str | None = None
        self.horizon: float | None = None
        self.epoch = 0.0
        self.offset = 0.0
        self.decision: Decision | None = None
        self.is_unfinished = False
        self.run: Run | None = None
        self._sweep: Sweep | None = None
        self._saved_state: dict[str, Any] = {}
        self._has_reported = False
        self._was_last_value_reported = False
        self.is_closed = False
        self._has_overflowed = False
        self._checkpoint_epochs: dict[str, float] = {}
        self._has_new_checkpoint = False

    @classmethod
    def from_state_dict(cls, factory: RunFactory, state: Mapping[str, Any]) -> Self:
        """Return a monitor that a fit can resume from."""
        monitor = cls(factory)
        if state := migrate_callback_state(state):
            monitor._saved_state = dict(state)
            monitor.metric = state["monitor"]
            monitor.decision = decode_decision(state["run"]["decision"])
            monitor.is_unfinished = True
        return monitor

    @property
    def stopped(self) -> bool:
        return self.decision is not None and self.decision.stop

    @property
    def best_epoch(self) -> float | None:
        return None if self.run is None else self.run.best_epoch

    @property
    def has_improved(self) -> bool:
        """Whether the last evaluation was reported, and is the best so far."""
        return self._was_last_value_reported and self.epoch == self.best_epoch

    @property
    def has_seen_metric(self) -> bool:
        return self.decision is not None or self.best_epoch is not None

    @property
    def can_restore_best(self) -> bool:
        """Whether going back to the best epoch is safe. It must not undo earlier fits of a run that will continue."""
        if (best_epoch := self.best_epoch) is None:
            return False
        is_partial = self.offset + (self.context.horizon or math.inf) < (self.horizon or 0)
        return self.stopped or not is_partial or best_epoch > self.offset + (self.context.start_epoch or 0)

    def start_fit(self, context: FitContext, previous: TrainingMonitor) -> None:
        """Start a fit, and close the `previous` one if its framework has not."""
        saved_state = {} if context.start_mode is StartMode.NEW else previous.state_dict()
        previous.abandon_fit()
        self._sweep = sweep = self.factory.open_existing_sweep()
        inherited_metric = saved_state.get("monitor") or (None if sweep is None else sweep.monitor)
        self.metric = self.factory.options.monitor or inherited_metric or context.default_metric
        self.horizon = self.factory.get_horizon(context.horizon)
        # Between the fits of one run, the caller can change the rate.
        has_later_fits = (context.horizon or math.inf) < (self.horizon or 0)
        self.context = copy.replace(context, has_constant_rate=context.has_constant_rate and not has_later_fits)
        self.offset = previous.epoch if context.start_mode is StartMode.NEXT_STAGE else 0.0
        self._saved_state = saved_state if saved_state.get("monitor") == self.metric else {}
        self.mode = reconcile_mode(sweep, self.metric, self._get_stated_mode())
        can_join_sweep = sweep is not None and not context.is_horizon_provisional
        if self.metric is not None and (self._saved_state or can_join_sweep):
            self._create_run(self.metric)
        else:
            assumed_mode = infer_mode(self.metric or "") or "max" if context.is_mode_deferred else None
            self.factory.validate_options(self.metric, self.mode or assumed_mode, self.horizon, self._get_class_count())
        self.is_unfinished = True

    def revise_horizon(self, horizon: float | None) -> None:
        """Replace a provisional horizon. The first report fixes it."""
        if self.context.is_horizon_provisional and self.run is None:
            self.context = copy.replace(self.context, horizon=horizon)
            self.horizon = self.factory.get_horizon(horizon)

    def abandon_when_freed(self, local_variable: object) -> None:
        """Close the fit, if it is still open, once the framework's call that holds `local_variable` has ended."""
        call_when_freed(local_variable, self.abandon_fit)

    def _get_stated_mode(self) -> str | None:
        if self.factory.mode or not self.metric or self.context.get_mode is None:
            return self.factory.mode
        return self.context.get_mode(self.metric)

    def _get_class_count(self) -> int | None:
        if self.metric and self.context.count_classes and self.factory.needs_class_count(self.metric):
            return self.context.count_classes(self.metric)
        return self.factory.options.n_classes

    def _create_run(self, metric: str) -> Run:
        mode = self._get_stated_mode() or self._saved_state.get("mode")
        if self.factory.sweep is None:
            n_classes = self._get_class_count()
            run = self.factory.create_standalone_run(self.context, metric, mode, n_classes)
            self.mode = resolve_rule_mode(mode, metric, self.factory.options.rule, n_classes)
        else:
            self._sweep = self._sweep or self.factory.create_sweep(metric, mode)
            self.mode = reconcile_mode(self._sweep, metric, mode)
            self.context = self.context.resolve_for_sweep(metric)
            run = self._join_sweep(self._sweep)
        if self._saved_state:
            run.load_state_dict(self._saved_state["run"])
        if self.context.start_mode is StartMode.NEXT_STAGE and len(run.curve):
            self.epoch = self.offset = max(self.offset, float(run.curve.epochs[-1]))
        if self.context.has_finished is not None:
            weakref.finalize(self, _close_dropped_run, run, self.context.has_finished)
        run.rank_by = self.context.rank_by
        self.run = run
        if self.factory.ignores_class_count(metric, self.mode):
            warn_user("n_classes has no effect here, as it serves only the default rule on an accuracy: leave it out.")
        if run.decision is not None:
            self._record_decision(run.decision, " before this fit began" if run.decision.epoch else "")
        return run

    def _join_sweep(self, sweep: Sweep) -> Run:
        for failed in replace_blocking_fits(self, sweep) if self.context.is_blocking else ():
            failed.abandon_fit()
        resume = None if self.context.start_epoch is None else self.context.start_epoch > 0
        if self._saved_state or self.context.start_mode is StartMode.NEXT_STAGE:
            resume = True
        key = self._saved_state["run"]["name"] if self._saved_state else None
        return self.factory.create_sweep_run(sweep, self.context, key or None, resume)

    def observe_metrics(
        self, epoch: float, metrics: Mapping[str, Any], *, diverged: bool = False, can_stop: bool = True
    ) -> bool:
        """Find the monitored metric among those of an evaluation, report it, and return whether to stop."""
        if self.metric is None:
            self.metric = select_default_metric(metrics, self.mode)
        elif self.metric not in metrics and not self.has_seen_metric:
            self._close_run(aborted=True)
            raise MetricError(format_missing_metric(self.metric, metrics))
        return self.report_value(epoch, metrics.get(self.metric), diverged=diverged, can_stop=can_stop)

    def report_value(self, epoch: float, value: Any, *, diverged: bool = False, can_stop: bool = True) -> bool:
        """Judge the value after `epoch` epochs, and return whether to stop. None and repeated epochs are ignored."""
        self._was_last_value_reported = False
        if self.offset + epoch <= self.epoch:
            return self.stopped
        if self.metric is None or (value is None and not diverged) or self.is_closed:
            self.epoch = self.offset + epoch
            return self.stopped
        if self.run is not None and not self._has_reported:
            reconcile_mode(self._sweep, self.metric, self._get_stated_mode())  # The framework may know more now.
        run = self.run or self._create_run(self.metric)
        self.epoch = self.offset + epoch
        self._has_reported = self._was_last_value_reported = True
        decision = run.report(self.epoch, value, can_stop=can_stop and not self.context.is_exempt, diverged=diverged)
        if self._has_new_checkpoint:
            self._update_checkpoint()
        self._record_decision(decision)
        return decision.stop

    def mask_overflow(self, metrics: Mapping[str, Any]) -> Mapping[str, Any]:
        """Drop the first of consecutive non-finite losses. Under loss scaling, the optimizer skips such a batch."""
        if self.metric is None or "loss" not in self.metric or metrics.get(self.metric) is None:
            return metrics
        had_overflowed = self._has_overflowed
        self._has_overflowed = not math.isfinite(metrics[self.metric])
        return {**metrics, self.metric: None} if self._has_overflowed and not had_overflowed else metrics

    def compares_at(self, epoch: float) -> bool:
        return self.run is not None and epoch > self.epoch and self.run.compares_at(epoch)

    def _record_decision(self, decision: Decision, timing: str = "") -> None:
        is_new_stop = decision.reason is not None and (self.decision is None or self.decision.reason is None)
        self.decision = decision
        options = self.factory.options
        if is_new_stop and options.verbose and self.run is not None:
            label = self.run.name
            name = options.name if label == self.run.key else label
            subject = f" of run {name!r}" if name else ""
            subject += "" if options.repeat is None else f", repeat {options.repeat!r}"
            print(f"{self.context.message_prefix}cutoff, {self.metric!r}{subject}{timing}: {decision}", flush=True)

    def record_checkpoint(self, path: PathLike, epoch: float) -> None:
        """Record that the framework saves `epoch` at `path`. The file is checked at the next report, once written."""
        self._checkpoint_epochs[os.fspath(path)] = self.offset + epoch
        self._has_new_checkpoint = True

    def discard_checkpoints(self) -> None:
        """Discard the paths recorded so far, because the framework has moved their files."""
        self._checkpoint_epochs.clear()

    def _update_checkpoint(self) -> None:
        self._has_new_checkpoint = False
        if not self._checkpoint_epochs or self.run is None or self.mode is None:
            return
        if path := select_checkpoint(self._checkpoint_epochs, self.run.curve, self.mode, self.run.best_epoch):
            self.run.checkpoint = path

    def end_fit(self, *, aborted: bool = False, timed_out: bool = False) -> None:
        """End the fit, as `Run.close` ends its run."""
        has_judged_nothing = self.is_unfinished and not self.has_seen_metric and not self._saved_state
        self._close_run(aborted=aborted, timed_out=timed_out)
        if has_judged_nothing and not aborted:
            subject = "a validation metric" if self.metric is None else repr(self.metric)
            warn_user(f"cutoff never saw {subject}, so it judged nothing: check the name, and how often you validate.")

    def interrupt_fit(self, cause: str) -> None:
        """End a fit that returns normally although `cause` has kept it from its end."""
        self.end_fit(aborted=True)
        is_aborted = self.run is not None and self.run.state is RunState.ABORTED
        if is_aborted and self._sweep is not None and self.factory.options.verbose:
            outcome = f"{cause} ended this run after epoch {self.epoch:g}, so it is aborted and sets no threshold."
            print(f"{self.context.message_prefix}cutoff: {outcome} Resume it to complete it.", flush=True)

    def abandon_fit(self) -> None:
        """Close a fit whose end the framework did not announce."""
        has_finished = self.context.has_finished
        self._close_run(aborted=has_finished is None or not has_finished())

    def _close_run(self, *, aborted: bool, timed_out: bool = False) -> None:
        if self.is_closed:
            return
        self._update_checkpoint()
        self.is_closed = True
        self.is_unfinished = self.is_unfinished and aborted
        # These functions hold the model and the data.
        self.context = copy.replace(self.context, get_mode=None, count_classes=None, get_fingerprint=None)
        if self.run is not None:
            self.run.close(aborted=aborted, timed_out=timed_out)

    def state_dict(self) -> dict[str, Any]:
        if self.run is None:
            return self._saved_state
        return {"format": FORMAT, "monitor": self.metric, "mode": self.mode, "run": self.run.state_dict()}

    def export_fit(self) -> dict[str, Any]:
        """Return what a copy of the adapter keeps of this fit: the observations, but not the live run."""
        progress = {"metric": self.metric, "epoch": self.epoch, "horizon": self.horizon}
        outcome = {"unfinished": self.is_unfinished, "decision": encode_decision(self.decision)}
        return progress | outcome | {"state": self.state_dict()}

    def import_fit(self, fit: Mapping[str, Any]) -> None:
        self.metric = fit["metric"]
        self.epoch = fit["epoch"]
        self.horizon = fit["horizon"]
        self.is_unfinished = fit["unfinished"]
        self.decision = decode_decision(fit["decision"])
        self._saved_state = fit["state"]


def _close_dropped_run(run: Run, has_finished: Callable[[], bool]) -> None:
    run.close(aborted=not has_finished())
