"""A trial scheduler for Ray Tune."""

import math
import os
from dataclasses import field
from typing import Any, Literal

from cutoff import Decision
from cutoff.errors import MetricError, MissingParameterError
from cutoff.extras import require_extra
from cutoff.monitor import AdapterType, FitContext, TrainingMonitor, define_adapter
from cutoff.validation import validate_choice
from cutoff_adapters._ray_train import format_storage_path
from cutoff_adapters._trials import create_search_sweep, initialize_tuner_adapter, start_trial

with require_extra("ray"):
    from ray.tune.experiment import Trial
    from ray.tune.schedulers import FIFOScheduler
    from ray.tune.search.repeater import TRIAL_INDEX

    from cutoff_adapters._ray_controller import add_termination_listener, find_repeat_options

__all__ = ["CutoffScheduler"]


@define_adapter
class CutoffScheduler(FIFOScheduler, AdapterType):
    """Stop trials as a `Sweep` would, and end the others at `max_epochs`, as ASHA does at `max_t`.

    It runs in the driver, so it needs no shared file system. `monitor` and `mode` default to the `TuneConfig`'s.
    `decisions` has each trial's last decision by its id. The other options are those of `cutoff.Watcher`.

    Args:
        compare: With False, each trial is judged alone, by `rule`.
        time_attr: The result that counts epochs, from 0 or from 1.
        rank_by: Whether a trial is ranked by its "last" value, as in `get_best_result()`, or by its "best".
    """

    compare: bool = True
    time_attr: str = "training_iteration"
    rank_by: Literal["best", "last"] = "last"

    decisions: dict[str, Decision | None] = field(default_factory=dict, init=False, repr=False)
    _search_options: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _monitors: dict[str, TrainingMonitor] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        validate_choice("rank_by", self.rank_by, ("best", "last"))
        initialize_tuner_adapter(self, self.compare)
        FIFOScheduler.__init__(self)  # type: ignore[no-untyped-call]

    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        monitor = self.monitor or metric
        if monitor is None:
            raise MissingParameterError(
                "CutoffScheduler needs a metric", "monitor", "pass monitor, or metric to TuneConfig"
            )
        mode = self.mode or (mode if metric in (None, monitor) else None)
        options: dict[str, Any] = {"monitor": monitor, "mode": mode}
        # A directory is started only by the first result that has the metric, so a misspelt name is never stored.
        if self.compare and self.sweep is None:
            options["sweep"] = create_search_sweep(self, monitor, mode, self.verbose)
        sweep = self.create_factory(**options).open_existing_sweep()
        self.create_factory(**options | {"sweep": sweep}).validate_early(can_get_mode=False)  # Before any trial starts.
        self._search_options = options
        self._monitors = {}
        self.decisions = {}
        return True

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        add_termination_listener(tune_controller, self._interrupt_trials)
        # `Tuner.restore` restores the trials but not the scheduler's state, so each trial carries its own.
        if self.compare and self.repeat is None and (options := find_repeat_options(tune_controller, trial)):
            trial.run_metadata.cutoff_repeat = options
        if hasattr(trial.run_metadata, "cutoff"):
            self._get_monitor(trial)
            if trial.status in (Trial.TERMINATED, Trial.ERROR):
                is_interrupted = getattr(trial.run_metadata, "cutoff_interrupted", False)
                self._end_trial(trial, aborted=is_interrupted or trial.status == Trial.ERROR)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if self.time_attr not in result:
            raise MetricError(f"The result has no {self.time_attr!r}: pass a time_attr that every result has.")
        training = self._get_monitor(trial)
        epoch = self._get_epoch(trial, result)
        if os.environ.get("TUNE_DISABLE_STRICT_METRIC_CHECKING") == "1":
            training.report_value(epoch, result.get(training.metric or ""))
        else:
            training.observe_metrics(epoch, result)
        self._save_trial(trial, training, result)
        has_ended = training.stopped or result[self.time_attr] >= (training.horizon or math.inf)
        return self.STOP if has_ended else self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        # A result that meets Tune's own stopping criteria is not passed to `on_trial_result`.
        training = self._get_monitor(trial)
        if self.time_attr in result:
            value = result.get(training.metric or "")
            has_diverged = value is not None and not math.isfinite(value)
            training.report_value(self._get_epoch(trial, result), value, can_stop=has_diverged)
        self._save_trial(trial, training, result)
        self._end_trial(trial, aborted=False)

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._end_trial(trial, aborted=True)

    on_trial_remove = on_trial_error

    def debug_string(self) -> str:
        return f"Using cutoff: {sum(map(bool, self.decisions.values()))} trials stopped."

    def _interrupt_trials(self, trials: list[Trial]) -> None:
        """End those of `trials` that Tune has terminated without a call to the scheduler."""
        for trial in trials:
            if training := self._monitors.pop(trial.trial_id, None):
                training.interrupt_fit("A limit or an interruption of Ray Tune")
                trial.run_metadata.cutoff_interrupted = True
                trial.run_metadata.invalidate_cache()  # type: ignore[no-untyped-call]

    def _get_epoch(self, trial: Trial, result: dict[str, Any]) -> float:
        """Epochs count from 0 if the trial has reported epoch 0, as Lightning's and Keras's callbacks for Ray do."""
        if self.time_attr == "epoch" and result[self.time_attr] == 0:
            trial.run_metadata.cutoff_offset = 1
        return float(result[self.time_attr] + getattr(trial.run_metadata, "cutoff_offset", 0))

    def _get_monitor(self, trial: Trial) -> TrainingMonitor:
        if trial.trial_id not in self._monitors:
            config = dict(trial.evaluated_params or trial.config)
            config.pop(TRIAL_INDEX, None)
            if isinstance(self.repeat, str) and self.repeat in trial.config:
                config = config | {self.repeat: trial.config[self.repeat]}
            unit = "epoch" if self.time_attr in ("training_iteration", "epoch") else "step"
            context = FitContext(captured=config, rank_by=self.rank_by, unit=unit)
            state = getattr(trial.run_metadata, "cutoff", {})
            options = self._search_options | getattr(trial.run_metadata, "cutoff_repeat", {})
            self._monitors[trial.trial_id] = start_trial(self, trial.trial_id, context, state, options)
            self.decisions[trial.trial_id] = self._monitors[trial.trial_id].decision
        return self._monitors[trial.trial_id]

    def _save_trial(self, trial: Trial, training: TrainingMonitor, result: dict[str, Any]) -> None:
        if path := _get_checkpoint_path(trial, result):
            training.record_checkpoint(path, training.epoch)
        trial.run_metadata.cutoff = training.state_dict()
        trial.run_metadata.cutoff_interrupted = False
        self.decisions[trial.trial_id] = self.training.decision = training.decision

    def _end_trial(self, trial: Trial, aborted: bool) -> None:
        if training := self._monitors.pop(trial.trial_id, None):
            training.end_fit(aborted=aborted)


def _get_checkpoint_path(trial: Trial, result: dict[str, Any]) -> str | None:
    """A trial that runs a Ray Train trainer has no checkpoint of its own. `TuneReportCallback` passes the path."""
    if (directory_name := result.get("checkpoint_dir_name")) and trial.path:
        filesystem = getattr(getattr(trial, "storage", None), "storage_filesystem", None)
        return format_storage_path(filesystem, os.path.join(trial.path, directory_name))
    path = result.get("checkpoint_path")
    return path if isinstance(path, str) else None
