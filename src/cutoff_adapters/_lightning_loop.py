"""The progress of a Lightning trainer, and what it has logged.

Lightning has no public way to count the batches of a resumed fit, to get a logged metric's object, or to validate
from inside a fit. All access to its loops is here.
"""

import itertools
import math
from typing import Any

from cutoff.metric import infer_mode
from cutoff_adapters._introspection import has_class_named, return_on_error

UNLIMITED_EPOCHS = 1000  # What Lightning puts in `max_epochs` when it was given no limit.


def _get_batch_progress(trainer: Any) -> Any:
    return trainer.fit_loop.epoch_loop.batch_progress


def has_trained(trainer: Any) -> bool:
    return bool(_get_batch_progress(trainer).total.ready)


def is_fitting(trainer: Any) -> bool:
    return trainer.state.fn == "fit" and not trainer.sanity_checking and not trainer.fast_dev_run


def is_stream(trainer: Any) -> bool:
    """Tell whether validation comes at intervals in data of unknown length. One interval then counts as an epoch."""
    return bool(trainer.num_training_batches == math.inf and trainer.val_check_batch != math.inf)


def count_epochs(trainer: Any) -> float:
    """Count in fractions, because `current_epoch` and `global_step` can both repeat between validations."""
    batches = _get_batch_progress(trainer)
    if is_stream(trainer):
        return float(batches.total.processed / (trainer.val_check_batch or 1))
    if batches.is_last_batch or trainer.num_training_batches == math.inf:
        return float(trainer.current_epoch + 1)
    return float(trainer.current_epoch + batches.current.processed / trainer.num_training_batches)


def is_step_rate_unknown(trainer: Any) -> bool:
    """Tell whether only training can show after how many epochs `max_steps` is reached.

    Under manual optimization every step of every optimizer counts, however many a batch has.
    """
    is_unsized = trainer.num_training_batches == math.inf and not is_stream(trainer)
    return trainer.max_steps > 0 and (is_unsized or not trainer.lightning_module.automatic_optimization)


def get_horizon(trainer: Any) -> float | None:
    has_step_limit = trainer.max_steps > 0
    is_unlimited = trainer.max_epochs == -1 or (trainer.max_epochs == UNLIMITED_EPOCHS and not has_step_limit)
    limits = [] if is_unlimited or is_stream(trainer) else [trainer.max_epochs]
    if has_step_limit:
        limits.append(_convert_max_steps(trainer))
    return min(limits, default=None)


def _convert_max_steps(trainer: Any) -> float:
    """Return the epoch at which `max_steps` is reached."""
    steps: int = trainer.max_steps
    batches = trainer.num_training_batches
    if is_step_rate_unknown(trainer):
        return count_epochs(trainer) * steps / trainer.global_step if trainer.global_step else steps
    if is_stream(trainer):
        return float(steps * trainer.accumulate_grad_batches / (trainer.val_check_batch or 1))
    schedulers = [each for each in trainer.callbacks if has_class_named(each, "GradientAccumulationScheduler")]
    for epoch in itertools.count():
        batch_count = (
            schedulers[0].get_accumulate_grad_batches(epoch) if schedulers else trainer.accumulate_grad_batches
        )
        epoch_steps = math.ceil(batches / batch_count)
        if steps < epoch_steps or not schedulers or epoch >= max(schedulers[0].epochs):
            break
        steps -= epoch_steps
    full_epochs, remainder = divmod(steps, epoch_steps)
    return float(epoch + full_epochs + remainder * batch_count / batches)


def get_validation_interval(trainer: Any) -> float | None:
    """Return the epochs between two validations, or None if they come by the clock."""
    if trainer.val_check_batch is None:
        return None
    if is_stream(trainer):
        return 1.0
    is_per_epoch = trainer.val_check_batch == math.inf
    fraction = 1.0 if is_per_epoch else trainer.val_check_batch / trainer.num_training_batches
    return float(fraction * (trainer.check_val_every_n_epoch or 1))


def get_validation_loaders(trainer: Any) -> list[Any]:
    """Return the loaders that exist already. Asking a module for them would run the user's code once more."""
    loop = trainer.fit_loop.epoch_loop.val_loop
    if loop._combined_loader is not None:
        return list(loop._combined_loader.flattened)
    source = [] if loop._data_source.is_module() else loop._data_source.instance
    return list(source) if isinstance(source, list | tuple) else [source]


def is_last_epoch(trainer: Any) -> bool:
    """Tell, in `on_train_epoch_end`, whether the fit ends with this epoch."""
    is_at_limit = 0 < trainer.max_steps <= trainer.global_step or 0 < trainer.max_epochs <= trainer.current_epoch + 1
    return bool(is_at_limit or trainer.should_stop)


def is_out_of_time(trainer: Any) -> bool:
    """Tell whether `max_time` has ended a fit short of a limit on its epochs or steps."""
    timers = [each for each in trainer.callbacks if has_class_named(each, "Timer")]
    has_expired = any((timer.time_remaining() or 0) < 0 for timer in timers)
    has_stopped_early = any(getattr(each, "stopping_reason_message", None) for each in trainer.callbacks)
    has_limit = trainer.max_steps > 0 or trainer.max_epochs != -1
    is_at_limit = 0 < trainer.max_steps <= trainer.global_step or (
        0 < trainer.max_epochs <= trainer.current_epoch and _get_batch_progress(trainer).is_last_batch
    )
    return bool(trainer.should_stop and has_expired and has_limit and not is_at_limit and not has_stopped_early)


def is_past_minimum(trainer: Any, epoch: float) -> bool:
    epochs = trainer.current_epoch if is_stream(trainer) else epoch
    return bool(epochs >= (trainer.min_epochs or 0) and trainer.global_step >= (trainer.min_steps or 0))


def is_about_to_validate(trainer: Any) -> bool:
    """Tell whether the trainer is between the end of a batch and the validation that follows it."""
    batches = _get_batch_progress(trainer)
    epoch_interval = trainer.check_val_every_n_epoch
    is_at_batch_end = batches.total.processed > batches.total.completed
    if not (is_at_batch_end and trainer.enable_validation and trainer.val_check_batch):
        return False
    if epoch_interval is not None and (trainer.current_epoch + 1) % epoch_interval:
        return False
    if trainer.val_check_batch == math.inf:
        return bool(batches.is_last_batch)
    progress = batches.total if epoch_interval is None else batches.current
    return bool(progress.processed % trainer.val_check_batch == 0)


def run_validation(trainer: Any, current_epoch: int, callbacks: list[Any]) -> None:
    """Run the fit's validation loop now, in an earlier epoch and with only the given callbacks."""
    progress = trainer.fit_loop.epoch_progress.current
    loop = trainer.fit_loop.epoch_loop.val_loop
    saved_epoch = progress.completed
    saved_callbacks = trainer.callbacks
    try:
        progress.completed = current_epoch
        trainer.callbacks = callbacks
        trainer.validating = True
        loop.restarting = False
        loop.run()
    finally:
        progress.completed = saved_epoch
        trainer.callbacks = saved_callbacks
        trainer.training = True


def _get_logged_object(trainer: Any, name: str) -> Any:
    """Return what the module logged under `name`, which may be a metric of torchmetrics."""
    loop = trainer.fit_loop.epoch_loop
    for results in (loop.val_loop._results, loop._results):
        for result in results.values():
            if name.partition("/dataloader_idx")[0] in (result.meta.name, f"{result.meta.name}_epoch"):
                return result.value
    return None


@return_on_error(lambda: None)
def get_metric_mode(trainer: Any, name: str) -> str | None:
    metric = _get_logged_object(trainer, name)
    if not hasattr(metric, "higher_is_better") and infer_mode(name) is None:
        metric = getattr(trainer.lightning_module, name, None)
    return {True: "max", False: "min", None: None}[getattr(metric, "higher_is_better", None)]


def is_same_value(previous: Any, current: Any) -> bool:
    """Tell whether a logged value is a stale one. Each read detaches a new tensor on the same memory."""
    if hasattr(previous, "data_ptr") and hasattr(current, "data_ptr"):
        return bool(current.data_ptr() and current.data_ptr() == previous.data_ptr())
    return current is previous
