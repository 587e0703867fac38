"""A callback for the Hugging Face `Trainer`."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import field
from functools import partial
from typing import Any

from cutoff import Sweep
from cutoff.errors import ParameterError
from cutoff.extras import require_extra
from cutoff.metric import infer_mode, is_training_metric
from cutoff.monitor import AdapterType, FitContext, StartMode, define_adapter
from cutoff_adapters._callers import get_caller_locals
from cutoff_adapters._distributed import run_on_rank_zero
from cutoff_adapters._ray_train import ReportedCheckpoints
from cutoff_adapters._sklearn import start_fit_in_role
from cutoff_adapters._stages import StageDetector

with require_extra("transformers"):
    from accelerate.utils import broadcast_object_list  # type: ignore[import-untyped]
    from transformers import TrainerCallback
    from transformers.trainer_utils import has_length

    from cutoff_adapters import _transformers_fit as fit
    from cutoff_adapters._torch_weights import DivergenceDetector

__all__ = ["CutoffCallback"]

_TRAINING_PREFIX = re.compile(r"train[_/]")
_VALIDATION_METRIC = re.compile(r"eval_((val|dev|eval).*_)?(runtime|loss)")


@define_adapter
class CutoffCallback(TrainerCallback, AdapterType):
    """Stop a `Trainer.train` that is doomed or has diverged. The options are those of `cutoff.Watcher`.

    `monitor` may leave out "eval_", and defaults to `metric_for_best_model`. A name that no evaluation has, or one
    that starts with "train/", is looked up in the training logs. For the best weights, use `load_best_model_at_end`.
    """

    _steps_per_epoch: int | None = field(default=None, init=False, repr=False)  # While it trains.
    _stages: StageDetector = field(default_factory=StageDetector, init=False, repr=False)
    _divergence: Any = field(default=None, init=False, repr=False)
    _preemption: Any = field(default=None, init=False, repr=False)
    _ray_checkpoints: Any = field(default=None, init=False, repr=False)
    _monitors_logs: bool = field(default=False, init=False, repr=False)
    # The named sets of an evaluation, while none of them has had the metric.
    _pending_sets: list[dict[str, Any]] = field(default_factory=list, init=False, repr=False)

    def resolve_options(self) -> dict[str, Any]:
        is_tracked_as_given = isinstance(self.sweep, Sweep) and self._is_logged_name(self.sweep.monitor)
        return {} if self._monitors_logs or is_tracked_as_given else {"monitor": _add_eval_prefix(self.monitor)}

    def _is_logged_name(self, tracked: str | None) -> bool:
        """Tell whether a sweep or a checkpoint tracks the user's metric under a name of the training logs."""
        return tracked is not None and self.monitor in (None, tracked) and not tracked.startswith("eval_")

    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if args.eval_strategy == "no" and (self.monitor is None or self.monitor.startswith("eval_")):
            raise ParameterError(
                'cutoff judges evaluations: set eval_strategy="epoch" or "steps" in TrainingArguments, '
                'or monitor a metric of the training logs, such as "loss".',
                "eval_strategy",
            )
        loader = context["train_dataloader"]
        model = context["model"]
        steps = math.ceil(len(loader) / args.gradient_accumulation_steps) if has_length(loader) else state.max_steps
        self._steps_per_epoch = steps
        self._pending_sets = []
        self._preemption = fit.PreemptionDetector(state)
        self._monitors_logs = self._run_synchronized(
            state, control, lambda: self._start_training(args, state, model, steps)
        )

    def _start_training(self, args: Any, state: Any, model: Any, steps: int) -> bool:
        """Start the fit, and tell whether its metric is in the training logs."""
        saved = state.stateful_callbacks.get(self._state_key, {})
        sweep = self.create_factory().open_existing_sweep()
        tracked_names = [saved.get("monitor"), None if sweep is None else sweep.monitor, _add_eval_prefix(self.monitor)]
        self._monitors_logs = args.eval_strategy == "no" or any(map(self._is_logged_name, tracked_names))
        is_stage = self._stages.is_next_stage(self, model, state.max_steps / steps) and not state.global_step
        if not is_stage:
            self.reset_training(saved if state.global_step else {})
        arguments = get_caller_locals("train", "transformers")
        trainer = arguments.get("self")
        callbacks = getattr(getattr(trainer, "callback_handler", None), "callbacks", [])
        self._divergence = DivergenceDetector(model)
        self._ray_checkpoints = ReportedCheckpoints(callbacks, is_resumed=state.global_step > 0)
        context = FitContext(
            horizon=state.max_steps / steps,
            start_epoch=state.global_step / steps,
            start_mode=StartMode.NEXT_STAGE if is_stage else StartMode.RESUME,
            default_metric=_add_eval_prefix(args.metric_for_best_model),
            captured=fit.get_hyperparameters(args, model),
            get_fingerprint=partial(fit.compute_validation_fingerprint, getattr(trainer, "eval_dataset", None)),
            early_stopping_patience=fit.get_early_stopping_patience(callbacks, args, state, steps),
            has_constant_rate=fit.has_constant_rate(trainer),
            is_blocking=True,
            get_mode=partial(_get_metric_mode, args),
            count_classes=lambda metric: fit.count_classes(model),
        )
        start_fit_in_role(self, context)
        self.training.abandon_when_freed(arguments.get("inner_training_loop"))
        return self._monitors_logs

    def on_log(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        logs = context["logs"]
        is_summary = "train_runtime" in logs or any(name.startswith("eval_") for name in logs)
        if self._steps_per_epoch is None or not self._monitors_logs or is_summary:
            return
        metrics = self._add_train_prefix(fit.unmask_training_loss(logs, args))
        self._run_synchronized(state, control, lambda: self._judge_metrics(state, metrics, context["model"], args))
        self._save_at_stop(args, control)

    def _add_train_prefix(self, logs: Mapping[str, Any]) -> Mapping[str, Any]:
        prefix = _TRAINING_PREFIX.match(self.watched or "")
        return logs if prefix is None else {prefix[0] + name: value for name, value in logs.items()} | dict(logs)

    def on_evaluate(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if self._steps_per_epoch is None or self._monitors_logs or not state.global_step:
            return
        metrics = context["metrics"]

        def judge_if_monitored() -> bool:
            # Each named set comes by itself, and a later one may have the metric, or suit better as the default.
            if self.watched is None and not any(map(_VALIDATION_METRIC.fullmatch, metrics)):
                return False
            if self.watched is not None and self.watched not in metrics:
                return self.training.has_seen_metric
            self._judge_metrics(state, metrics, context["model"], args)
            return True

        self._pending_sets = (
            [] if self._run_synchronized(state, control, judge_if_monitored) else [*self._pending_sets, dict(metrics)]
        )
        self._save_at_stop(args, control)

    def on_step_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if self._pending_sets:
            self._monitors_logs = self._run_synchronized(
                state, control, lambda: self._select_metric(args, state, context["model"])
            )
            self._pending_sets = []

    def on_step_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if args.enable_jit_checkpoint and self._steps_per_epoch is not None:
            self._preemption.inspect_state(state)

    on_epoch_end = on_step_end

    def _select_metric(self, args: Any, state: Any, model: Any) -> bool:
        """Choose the metric once the first evaluation is complete, and tell whether it is in the training logs."""
        logged = [entry for entry in state.log_history if self.monitor in entry]
        if logged and self.monitor != "loss":
            self.training.metric = self.monitor
            for entry in logged:
                self.training.report_value(self._to_epoch(entry["step"]), entry[self.monitor], can_stop=False)
            return True
        if self.watched is None:
            held_out = [metrics for metrics in self._pending_sets if not any(map(is_training_metric, metrics))]
            self._judge_metrics(state, (held_out or self._pending_sets)[0], model, args)
        else:  # No set had the metric, so this raises.
            self._judge_metrics(
                state, {name: value for each in self._pending_sets for name, value in each.items()}, model, args
            )
        return False

    def _judge_metrics(self, state: Any, metrics: Mapping[str, Any], model: Any, args: Any) -> None:
        losses = [value for name, value in metrics.items() if name.endswith(("loss", "grad_norm"))]
        diverged = self._divergence.has_diverged(model, losses)
        metrics = self.training.mask_overflow(metrics) if args.fp16 else metrics
        self.training.observe_metrics(self._to_epoch(state.global_step), metrics, diverged=diverged)
        # Saved with each checkpoint. As an `ExportableState` this callback would be replaced on resume.
        state.stateful_callbacks[self._state_key] = self.state_dict()

    def _to_epoch(self, step: int) -> float:
        return step / (self._steps_per_epoch or 1)

    def _save_at_stop(self, args: Any, control: Any) -> None:
        if self.stopped and args.save_strategy not in ("no", "best"):
            control.should_save = True  # So that a resume finds the run stopped.

    def on_save(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if self._steps_per_epoch is None:
            return
        latest = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        self.training.record_checkpoint(latest, self._to_epoch(state.global_step))
        best = state.best_model_checkpoint  # It may be older than this fit, or be in the directory of a search's trial.
        step = (best or "").rpartition("-")[2]
        if step.isdigit():
            self.training.record_checkpoint(best, self._to_epoch(int(step)))

    def on_train_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self.on_step_begin(args, state, control, **context)  # The first evaluation may also be the last.
        self.on_step_end(args, state, control)
        if self._steps_per_epoch is not None:
            self._run_synchronized(state, control, lambda: self._end_training(state, context["model"]))
        self._steps_per_epoch = None

    def _end_training(self, state: Any, model: Any) -> None:
        training = self.training
        if training.has_seen_metric and self._divergence.has_diverged(model, []):  # Since the last report.
            training.report_value(self._to_epoch(state.global_step), None, diverged=True)
        self._ray_checkpoints.record_paths(training, lambda metrics: self._to_epoch(metrics["step"]))
        if self._preemption.is_preempted and state.global_step < state.max_steps:
            training.interrupt_fit("SIGTERM")
        else:
            # `hyperparameter_search` calls `on_train_end` before it raises `TrialPruned`.
            training.end_fit(aborted=bool(get_caller_locals("_report_to_hp_search", "transformers")))

    @property
    def _state_key(self) -> str:
        return f"cutoff:{_add_eval_prefix(self.monitor) or ''}"

    def _run_synchronized(self, state: Any, control: Any, action: Callable[[], Any]) -> Any:
        result = run_on_rank_zero(
            self, state.is_world_process_zero, lambda data: broadcast_object_list([data])[0], action
        )
        control.should_training_stop = control.should_training_stop or self.stopped
        return result


def _add_eval_prefix(name: str | None) -> str | None:
    """Return the name that an evaluation gives to a metric, unless it is plainly one of the training logs."""
    if not isinstance(name, str) or name.startswith(("eval_", "train/")):
        return name
    return f"eval_{name}"


def _get_metric_mode(args: Any, name: str) -> str | None:
    if name != _add_eval_prefix(args.metric_for_best_model):
        return None
    # By default the Trainer maximizes any metric but a loss, even an error rate.
    return "max" if args.greater_is_better and infer_mode(name) != "min" else "min"
