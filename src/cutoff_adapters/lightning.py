"""A callback for `lightning.pytorch` and `pytorch_lightning`."""

from collections.abc import Callable, Mapping
from dataclasses import field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from cutoff.errors import MissingParameterError
from cutoff.extras import require_extra
from cutoff.monitor import AdapterType, FitContext, StartMode, define_adapter
from cutoff_adapters import _lightning_loop as loop
from cutoff_adapters._distributed import run_on_rank_zero
from cutoff_adapters._introspection import warn_not_restored
from cutoff_adapters._ray_train import ReportedCheckpoints
from cutoff_adapters._sklearn import start_fit_in_role
from cutoff_adapters._stages import StageDetector

with require_extra("lightning"):
    import torch

    from cutoff_adapters import _lightning_fit as fit
    from cutoff_adapters._torch_weights import DivergenceDetector, copy_weights, restore_weights

    _installed = [name for name in ("lightning.pytorch", "pytorch_lightning") if find_spec(name.partition(".")[0])]
    _packages = [import_module(f"{name}.callbacks") for name in _installed or ["lightning.pytorch"]]

__all__ = ["CutoffCallback"]


def _get_classes(name: str) -> tuple[type, ...]:
    """Each package accepts only its own callbacks, so ours inherit from both."""
    return tuple(getattr(package, name) for package in _packages)


if TYPE_CHECKING:

    class _Callback: ...

    _EarlyStopping = object
else:
    _Callback = type("_Callback", _get_classes("Callback"), {})
    _EarlyStopping = type("_EarlyStopping", _get_classes("EarlyStopping"), {})


class _EpochEndHook(_EarlyStopping):
    """Only an `EarlyStopping` runs after the module's `on_train_epoch_end`, and so sees what that logs.

    This hook joins the trainer for the length of a fit. If the callback itself were one, tools such as MLflow
    would take it for Lightning's own and read its settings.
    """

    def __init__(self, owner: CutoffCallback) -> None:
        self.owner = owner

    @property
    def state_key(self) -> str:
        return f"{self.owner.state_key}.after_module"

    def state_dict(self) -> dict[str, Any]:
        return {}

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        """The owner judges validations itself."""

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.owner.judge_epoch(trainer)
        if self.owner.restore_best_weights and loop.is_last_epoch(trainer):
            trainer.callbacks = [self, *self._list_others(trainer)]

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """This comes first, because other callbacks may fold parametrizations or convert the model."""
        trainer.callbacks = self._list_others(trainer)
        self.owner.restore_if_requested(trainer)

    def _list_others(self, trainer: Any) -> list[Any]:
        return [other for other in trainer.callbacks if other is not self]


@define_adapter
class CutoffCallback(_Callback, AdapterType):
    """Stop a `Trainer.fit` that is doomed or has diverged. The options are those of `cutoff.Watcher`.

    Args:
        restore_best_weights: End the fit with the weights of its best epoch, whether or not it was stopped.
            Checkpoints then hold a copy of them.
    """

    restore_best_weights: bool = False

    # Lightning sets the first two to methods of the module.
    log: Any = field(default=None, init=False, repr=False)
    log_dict: Any = field(default=None, init=False, repr=False)
    _trainer: Any = field(default=None, init=False, repr=False)  # While it fits.
    _position: int | None = field(default=None, init=False, repr=False)  # Among the callbacks of one `monitor`.
    _stages: StageDetector = field(default_factory=StageDetector, init=False, repr=False)
    _is_stage: bool = field(default=False, init=False, repr=False)
    _loss: Any = field(default=None, init=False, repr=False)  # Of the last batch.
    _divergence: Any = field(default=None, init=False, repr=False)
    _ray_checkpoints: Any = field(default=None, init=False, repr=False)
    _last_value: Any = field(default=None, init=False, repr=False)
    _is_validation_metric: bool = field(default=False, init=False, repr=False)
    _metrics_before_validation: dict[str, Any] | None = field(default=None, init=False, repr=False)
    _missed_validation: dict[str, Any] | None = field(default=None, init=False, repr=False)
    _saved_paths: dict[Any, str] = field(default_factory=dict, init=False, repr=False)
    _validated_weights: dict[str, Any] | None = field(default=None, init=False, repr=False)
    _best_weights: dict[str, Any] | None = field(default=None, init=False, repr=False)
    _should_restore: bool = field(default=False, init=False, repr=False)
    _is_out_of_time: bool = field(default=False, init=False, repr=False)
    _has_restored: bool = field(default=False, init=False, repr=False)

    @property
    def state_key(self) -> str:
        """It leaves out the other options, so that a resume with another rule still finds the curve."""
        return f"CutoffCallback({self.monitor!r}, {id(self) if self._position is None else self._position})"

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        callbacks = [other for other in trainer.callbacks if isinstance(other, CutoffCallback)]
        self._position = [other for other in callbacks if other.monitor == self.monitor].index(self)
        is_new_trainer = stage == "fit" and not loop.has_trained(trainer)
        self._is_stage = is_new_trainer and self._stages.is_next_stage(self, pl_module, trainer.max_epochs)
        if is_new_trainer and not self._is_stage:
            self.reset_training({})  # Its checkpoint, if any, is loaded next.

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.fast_dev_run:
            return
        if self.restore_best_weights:
            fit.validate_restorable(trainer)
        self._trainer = trainer
        self._loss = None
        self._metrics_before_validation = None
        self._is_validation_metric = False
        self._saved_paths = {}
        self._should_restore = self._has_restored = False
        callbacks = trainer.callbacks
        savers = [other for other in callbacks if isinstance(other, _get_classes("Checkpoint"))]
        trainer.callbacks = [other for other in callbacks if other not in savers] + [_EpochEndHook(self), *savers]
        has_best = self._run_synchronized(trainer, lambda: self._start_training(trainer))
        if not has_best:
            self._best_weights = None
        if self._missed_validation is not None and not self.stopped:
            # Other callbacks are kept, because they may swap the weights. These would act on a fit that is not running.
            omitted = (*_get_classes("Checkpoint"), *_get_classes("ProgressBar"), *_get_classes("EarlyStopping"))
            others = [other for other in callbacks if not isinstance(other, (*omitted, CutoffCallback))]
            loop.run_validation(trainer, self._missed_validation["current_epoch"], [*others, self])
        self._missed_validation = None

    def _start_training(self, trainer: Any) -> bool:
        """Start the fit, and tell whether its run has a best epoch already."""
        is_resumed = loop.has_trained(trainer)
        self._divergence = DivergenceDetector(trainer.lightning_module)
        self._ray_checkpoints = ReportedCheckpoints(trainer.callbacks, is_resumed)
        context = FitContext(
            horizon=loop.get_horizon(trainer),
            is_horizon_provisional=loop.is_step_rate_unknown(trainer) and not trainer.global_step,
            start_epoch=loop.count_epochs(trainer) if is_resumed else 0,
            start_mode=StartMode.RESUME if is_resumed else StartMode.NEXT_STAGE if self._is_stage else StartMode.NEW,
            captured=fit.get_hyperparameters(trainer),
            get_fingerprint=partial(fit.compute_validation_fingerprint, trainer),
            early_stopping_patience=fit.get_early_stopping_patience(trainer),
            has_constant_rate=fit.has_constant_rate(trainer),
            get_mode=partial(loop.get_metric_mode, trainer),
            is_mode_deferred=True,
            count_classes=lambda metric: fit.count_classes(trainer.lightning_module),
        )
        try:
            start_fit_in_role(self, context)
        except MissingParameterError as error:
            if error.parameter == "max_epochs" and trainer.max_epochs == loop.UNLIMITED_EPOCHS:
                remedy = "pass max_epochs to the callback, because the Trainer's 1000 means no limit"
                raise MissingParameterError(error.problem, error.parameter, remedy) from None
            raise
        return self.best_epoch is not None

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._loss = outputs.get("loss", 0.0) if isinstance(outputs, Mapping) else 0.0

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if self._is_monitoring(trainer):
            self._metrics_before_validation = dict(trainer.callback_metrics)
            self._validated_weights = None

    def on_validation_batch_start(self, trainer: Any, pl_module: Any, *batch: Any, **loader: Any) -> None:
        # Other callbacks may swap in averaged weights for the length of the validation.
        if self.restore_best_weights and self._validated_weights is None and self._is_monitoring(trainer):
            self._validated_weights = copy_weights(pl_module)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not self._is_monitoring(trainer):
            return
        metrics = dict(trainer.callback_metrics)  # Every rank must read them, which may reduce them.
        previous = self._metrics_before_validation or {}
        updated = {name: value for name, value in metrics.items() if not loop.is_same_value(previous.get(name), value)}
        missed = self._missed_validation
        epoch = loop.count_epochs(trainer) if missed is None else missed["epoch"]
        watched = self.watched
        due_metrics = None
        if watched is None or watched in updated:
            due_metrics = updated
            self._is_validation_metric = True
        elif loop.is_stream(trainer):  # The end of the epoch is too distant to wait for.
            due_metrics = (
                None if watched in metrics and loop.is_same_value(self._last_value, metrics[watched]) else metrics
            )
        elif "val" in watched and watched not in metrics and epoch % 1:
            due_metrics = metrics  # A misspelt name fails now.
        self._judge_metrics(trainer, epoch, due_metrics)
        self._validated_weights = None

    def judge_epoch(self, trainer: Any) -> None:
        """Judge a metric that was not logged in validation, at the end of its epoch."""
        if self._loss is None:  # A resume may end an epoch without training.
            return
        metrics = dict(trainer.callback_metrics)
        if self._is_validation_metric:
            is_due = False
        elif self.watched in metrics:
            is_due = not loop.is_same_value(self._last_value, metrics[self.watched])
        else:
            is_due = self._metrics_before_validation is not None or not trainer.enable_validation
        self._judge_metrics(trainer, loop.count_epochs(trainer), metrics if is_due else None)

    def _is_monitoring(self, trainer: Any) -> bool:
        return self._trainer is trainer and loop.is_fitting(trainer)

    def _judge_metrics(self, trainer: Any, epoch: float, metrics: dict[str, Any] | None) -> None:
        module = trainer.lightning_module

        def observe_metrics() -> bool:
            if metrics is None and not self.training.has_seen_metric:
                return False
            diverged = self._divergence.has_diverged(module, [self._loss])
            diverged = diverged or fit.is_ended_as_nonfinite(trainer, metrics or {})
            # `should_stop` cannot be taken back, so a run that recovers within its minimum must never be given it.
            can_stop = loop.is_past_minimum(trainer, epoch)
            if metrics is None:
                if diverged:
                    self.training.report_value(epoch, None, diverged=True, can_stop=can_stop)
                return False
            self.training.revise_horizon(loop.get_horizon(trainer))
            masked = metrics if getattr(trainer, "scaler", None) is None else self.training.mask_overflow(metrics)
            self.training.observe_metrics(epoch, masked, diverged=diverged, can_stop=can_stop)
            self._last_value = metrics.get(self.watched or "")
            return self.restore_best_weights and self.training.has_improved

        if self._run_synchronized(trainer, observe_metrics):
            self._best_weights = self._validated_weights or copy_weights(module)

    def _run_synchronized(self, trainer: Any, action: Callable[[], Any]) -> Any:
        result = run_on_rank_zero(self, trainer.is_global_zero, trainer.strategy.broadcast, action)
        trainer.should_stop = trainer.should_stop or self.stopped
        return result

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._trainer is not trainer:
            return
        epoch = loop.count_epochs(trainer) if loop.has_trained(trainer) else 0.0
        for saver in trainer.checkpoint_callbacks:
            path = getattr(saver, "best_model_path", "")
            if path and path != self._saved_paths.get(saver):
                self._saved_paths[saver] = path
                self.training.record_checkpoint(path, epoch)
        # A checkpoint that is saved by steps comes before the validation of its step, which a resume then skips.
        if "callbacks" in checkpoint and loop.is_about_to_validate(trainer):
            missed = {"epoch": epoch, "current_epoch": trainer.current_epoch}
            checkpoint["callbacks"][self.state_key] = self.state_dict() | {"missed_validation": missed}

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if self._trainer is not trainer:
            return
        self._is_out_of_time = loop.is_out_of_time(trainer)
        if trainer.is_global_zero:
            last_epoch = self.training.epoch - self.training.offset
            self._ray_checkpoints.record_paths(self.training, lambda metrics: min(metrics["epoch"] + 1, last_epoch))

    def restore_if_requested(self, trainer: Any) -> None:
        """Load the best weights, if the module still has their structure. Every rank must make this call."""
        can_restore = self._run_synchronized(trainer, lambda: self.training.can_restore_best)
        self._should_restore = can_restore and self.restore_best_weights and self._best_weights is not None
        self._load_best_weights(trainer.lightning_module)

    def _load_best_weights(self, module: Any) -> None:
        if self._should_restore:
            self._has_restored |= restore_weights(module, self._best_weights or {})

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        if self._trainer is not trainer:
            return
        if self._is_out_of_time:
            self.training.end_fit(timed_out=True)
        self._end_training(trainer, aborted=False)
        self._load_best_weights(pl_module)  # Weight averaging has overwritten them in `on_train_end`.
        if self._should_restore and not self._has_restored and trainer.is_global_zero:
            warn_not_restored(self.best_epoch, "came before the model changed its structure")
        if self.decision is not None and self.decision.stop:
            # All that comes back from `ddp_spawn`.
            trainer.callback_metrics["cutoff_epoch"] = torch.tensor(float(self.decision.epoch))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end_training(trainer, aborted=True)

    def _end_training(self, trainer: Any, aborted: bool) -> None:
        trainer.callbacks = [other for other in trainer.callbacks if getattr(other, "owner", None) is not self]
        self._trainer = None
        self._last_value = None
        self.training.end_fit(aborted=aborted)

    def state_dict(self) -> dict[str, Any]:
        state = self.training.state_dict()
        return state | {"best_weights": self._best_weights} if state and self._best_weights else state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        observations = dict(state_dict)
        self._best_weights = observations.pop("best_weights", None)
        self._missed_validation = observations.pop("missed_validation", None)
        self.reset_training(observations)
