"""Callbacks for Keras 3, on any backend."""

import math
from dataclasses import field
from functools import partial
from typing import Any

from cutoff import ACT
from cutoff.extras import require_extra
from cutoff.monitor import AdapterType, FitContext, StartMode, define_adapter
from cutoff_adapters import _keras_fit as fit
from cutoff_adapters import _keras_model as introspection
from cutoff_adapters._callers import get_caller_locals
from cutoff_adapters._introspection import has_class_named, warn_not_restored
from cutoff_adapters._keras_tuner import TunerTrial, find_tuner_trial
from cutoff_adapters._sklearn import start_fit_in_role
from cutoff_adapters._stages import StageDetector, can_add_stage, infer_start_mode

with require_extra("keras", " tensorflow, or set KERAS_BACKEND to another backend that you have"):
    from keras.callbacks import Callback  # type: ignore[import-untyped]

__all__ = ["CutoffCallback", "TerminateOnThreshold"]


@define_adapter
class CutoffCallback(Callback, AdapterType):  # type: ignore[misc]
    """Stop a `fit` that is doomed or has diverged. The options are those of `cutoff.Watcher`.

    Args:
        restore_best_weights: End the fit with the weights of its best epoch, whether or not it was stopped.
    """

    restore_best_weights: bool = False

    _model: Any = field(default=None, init=False, repr=False)
    _fit_params: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _optimizer_params: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _stages: StageDetector = field(default_factory=StageDetector, init=False, repr=False)
    _checkpoints: fit.CheckpointTracker | None = field(default=None, init=False, repr=False)  # While it fits.
    _has_validation_data: bool = field(default=False, init=False, repr=False)
    _terminates_on_nan: bool = field(default=False, init=False, repr=False)
    _trial: TunerTrial = field(default_factory=TunerTrial, init=False, repr=False)
    _validated_weights: Any = field(default=None, init=False, repr=False)
    _best_weights: Any = field(default=None, init=False, repr=False)

    def set_params(self, params: dict[str, Any]) -> None:
        self._fit_params = params  # Keras would overwrite the option `params`.

    def on_train_begin(self, logs: Any = None) -> None:
        self._checkpoints = None
        self._optimizer_params = introspection.get_optimizer_params(self.model)  # Before a schedule changes them.

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._checkpoints is None:
            self._start_training(epoch)  # The first epoch is known only now: BackupAndRestore may have changed it.
        else:
            self._checkpoints.record_saved_files(self.training)
        self._validated_weights = None

    def _start_training(self, epoch: int, **overrides: Any) -> fit.CheckpointTracker:
        arguments = get_caller_locals("fit", "keras")
        callbacks = getattr(arguments.get("callbacks"), "callbacks", [])
        self._trial = trial = find_tuner_trial(self)
        horizon = trial.horizon or self._fit_params.get("epochs")
        is_stage = self._stages.is_next_stage(self, self.model, horizon) or self._is_named_stage(horizon)
        start_mode = StartMode.NEXT_STAGE if is_stage and epoch == 0 else infer_start_mode(self, epoch, horizon)
        if start_mode is StartMode.NEW:
            self._best_weights = None
        self._has_validation_data = arguments.get("validation_data") is not None
        self._checkpoints = fit.CheckpointTracker(callbacks)
        self._terminates_on_nan = any(has_class_named(other, "TerminateOnNaN") for other in callbacks)
        captured = self._optimizer_params | introspection.get_size_params(self.model, arguments)
        context = FitContext(
            horizon=horizon,
            start_epoch=epoch,
            start_mode=start_mode,
            captured=captured | trial.params,
            get_fingerprint=partial(fit.compute_validation_fingerprint, arguments.get("validation_data")),
            early_stopping_patience=fit.get_early_stopping_patience(callbacks, arguments.get("validation_freq")),
            has_constant_rate=fit.has_constant_rate(self.model, callbacks),
            is_blocking=bool(arguments),
            get_mode=partial(_get_metric_mode, self.model, trial),
            is_mode_deferred=True,
            count_classes=partial(introspection.count_classes, self.model),
            message_prefix="\n" if self._fit_params.get("verbose") == 1 else "",  # Below the progress bar.
        )
        start_fit_in_role(self, context, **trial.options | overrides)
        self.training.abandon_when_freed(arguments.get("callbacks"))
        if self.stopped:
            self.model.stop_training = True
        return self._checkpoints

    def _is_named_stage(self, epoch_count: float | None) -> bool:
        """Tell whether a new callback has received a trained model, as in a loop that creates one for each fit."""
        is_unused = self.name is not None and not self.training.epoch
        return is_unused and can_add_stage(self, epoch_count) and introspection.is_trained(self.model)

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Other callbacks may swap in averaged weights for the duration of the validation.
        if self.restore_best_weights and self._checkpoints is not None and self._validated_weights is None:
            self._validated_weights = self.model.get_weights()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        checkpoints = self._checkpoints or self._start_training(epoch)  # A custom loop may call only this hook.
        training = self.training
        logs = logs or {}
        validation_logs = {name: value for name, value in logs.items() if name.startswith("val_")}
        diverged = self._has_diverged(logs)
        if training.metric is None and self._trial.objective in logs:
            training.metric = self._trial.objective
        metrics = training.mask_overflow(logs) if introspection.has_loss_scaling(self.model) else logs
        if validation_logs or not self._has_validation_data:
            training.observe_metrics(
                epoch + 1, metrics if self.watched else validation_logs or metrics, diverged=diverged
            )
        else:  # `validation_freq` has skipped this epoch.
            training.report_value(epoch + 1, metrics.get(self.watched or ""), diverged=diverged)
        if self.restore_best_weights and training.has_improved:
            was_validated = self._validated_weights is not None and self.watched in validation_logs
            self._best_weights = self._validated_weights if was_validated else self.model.get_weights()
        self._validated_weights = None
        checkpoints.set_last_epoch(epoch + 1, logs)
        if self.stopped:
            self.model.stop_training = True

    def _has_diverged(self, logs: dict[str, Any]) -> bool:
        """The last batch of an epoch can ruin the weights, which only the validation loss then shows."""
        has_nonfinite_loss = not math.isfinite(logs.get("loss", 0))
        if has_nonfinite_loss and self._terminates_on_nan:
            return True
        is_suspect = has_nonfinite_loss or not math.isfinite(logs.get("val_loss", 0))
        return is_suspect and introspection.has_nonfinite_weights(self.model)

    def on_train_end(self, logs: Any = None) -> None:
        if self._checkpoints is None:
            return
        self._checkpoints.wait_until_saved()
        self._checkpoints.record_saved_files(self.training)
        self._checkpoints = None
        self.training.end_fit()
        if not (self.restore_best_weights and self.training.can_restore_best):
            return
        if self._best_weights is None:
            warn_not_restored(self.best_epoch, "came before this resumed fit")
        elif not introspection.restore_weights(self.model, self._best_weights):
            warn_not_restored(self.best_epoch, "came before the model changed its structure")

    # tf_keras calls these.

    def _implements_train_batch_hooks(self) -> bool:
        return False

    def _implements_test_batch_hooks(self) -> bool:
        return self.restore_best_weights

    def _implements_predict_batch_hooks(self) -> bool:
        return False


def _get_metric_mode(model: Any, trial: TunerTrial, name: str) -> str | None:
    return trial.direction if name == trial.objective else introspection.get_metric_mode(model, name)


class TerminateOnThreshold(CutoffCallback):
    """The callback of HiveNAS under its own names: exactly the published ACT rule.

    `threshold_multiplier` is beta and `diminishing_factor` is zeta. `n_classes` defaults to the model's.
    """

    def __init__(
        self,
        monitor: str = "val_sparse_categorical_accuracy",
        threshold_multiplier: float = 0.25,
        diminishing_factor: float = 0.25,
        n_classes: int | None = None,
    ) -> None:
        self.beta = threshold_multiplier
        self.zeta = diminishing_factor
        self._infers_class_count = False
        super().__init__(monitor, n_classes=n_classes, rule=ACT(n_classes or 2, self.beta, self.zeta))

    def get_threshold(self, epoch: float) -> float:
        """Return the accuracy needed after `epoch` epochs, counted from 1."""
        return ACT(self.n_classes, self.beta, self.zeta).threshold(epoch)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.model.built:  # Otherwise its classes can be counted only after the first epoch.
            super().on_epoch_begin(epoch, logs)

    def _start_training(self, epoch: int, **overrides: Any) -> fit.CheckpointTracker:
        if self.n_classes is None or self._infers_class_count:
            self.n_classes = introspection.count_classes(self.model, self.monitor or "")
            self._infers_class_count = True
        self.rule = ACT(self.n_classes, self.beta, self.zeta)
        return super()._start_training(epoch, n_classes=None)  # The rule holds the count.
