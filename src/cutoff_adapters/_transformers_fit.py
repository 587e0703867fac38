"""What a Hugging Face `Trainer`, its arguments and its model reveal about a fit."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from cutoff.monitor import Fingerprint
from cutoff_adapters._datasets import fingerprint_dataset
from cutoff_adapters._introspection import has_class_named, is_rate_neutral, return_on_error
from cutoff_adapters._torch_weights import is_nonfinite

# Training arguments that say where things go and what is shown, and leave the model as it is.
_IGNORED_ARGUMENT = re.compile(
    r"(^|_)(dir|log|logging|save|report|hub|eval|ddp|dataloader|rank|tqdm|resume|do|debug|project|trackio)(_|$)"
)
_CONSTANT_SCHEDULES = {"_get_constant_lambda", "_get_constant_schedule_with_warmup_lr_lambda"}


def count_classes(model: Any) -> int | None:
    """Every config has `num_labels`, but only a classifier means it."""
    is_classifier = any("Classification" in type(part).__name__ for part in model.modules())
    labels = getattr(getattr(model, "config", None), "num_labels", None)
    return max(2, labels) if is_classifier and labels is not None else None


def get_hyperparameters(args: Any, model: Any) -> dict[str, Any]:
    arguments = {name: value for name, value in _read_arguments(args).items() if not _IGNORED_ARGUMENT.search(name)}
    arguments["model"] = getattr(model, "name_or_path", None) or type(model).__name__
    arguments["parameters"] = _count_parameters(model)
    return {name: value for name, value in arguments.items() if isinstance(value, str | int | float)}


@return_on_error(dict)
def _read_arguments(args: Any) -> dict[str, Any]:
    return dict(args.to_dict())


@return_on_error(lambda: None)  # A lazy module has no size yet.
def _count_parameters(model: Any) -> int | None:
    """Under DeepSpeed's ZeRO-3 a parameter is empty, and `ds_numel` has its size."""
    return sum(getattr(each, "ds_numel", each.numel()) for each in model.parameters() if each.requires_grad)


def compute_validation_fingerprint(eval_dataset: Any, metric: str) -> Fingerprint | None:
    if not metric.startswith("eval_"):
        return None
    if isinstance(eval_dataset, dict):
        names = [name for name in eval_dataset if metric.startswith(f"eval_{name}_")]
        eval_dataset = eval_dataset[max(names, key=len)]
    return fingerprint_dataset(eval_dataset)


@return_on_error(lambda: None)
def get_early_stopping_patience(callbacks: Iterable[Any], args: Any, state: Any, epoch_steps: int) -> float | None:
    """`EarlyStoppingCallback` counts evaluations."""
    counts = [each.early_stopping_patience for each in callbacks if has_class_named(each, "EarlyStoppingCallback")]
    interval = state.eval_steps / epoch_steps if args.eval_strategy == "steps" else 1
    return max(1, min(counts)) * interval if counts else None


@return_on_error(bool)
def has_constant_rate(trainer: Any) -> bool:
    """The scheduler itself is read, because one that the user passes overrides `lr_scheduler_type`."""
    scheduler = getattr(trainer.lr_scheduler, "scheduler", trainer.lr_scheduler)  # Accelerate wraps both.
    optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
    schedules = {getattr(function, "func", function).__name__ for function in scheduler.lr_lambdas}
    components = [trainer, optimizer, *trainer.callback_handler.callbacks]
    return schedules <= _CONSTANT_SCHEDULES and is_rate_neutral(components, "transformers", "torch")


def unmask_training_loss(logs: Mapping[str, Any], args: Any) -> Mapping[str, Any]:
    """Undo `logging_nan_inf_filter`, which logs a loss of 0 if no batch had a finite one.

    The gradient's norm may confirm that. If it does not, the value is still no measurement.
    """
    if not args.logging_nan_inf_filter or logs.get("loss") != 0:
        return logs
    return {**logs, "loss": float("nan") if is_nonfinite(logs.get("grad_norm")) else None}


class PreemptionDetector:
    """With `enable_jit_checkpoint`, SIGTERM makes the `Trainer` save a checkpoint and return as if it had finished.

    That save calls no callback. But every save stores the trainer's control flags in its state, and only that one
    has the flag to stop without the flag to save.
    """

    def __init__(self, state: Any) -> None:
        self.is_preempted = False
        self._inherited_control = state.stateful_callbacks.get("TrainerControl")

    def inspect_state(self, state: Any) -> None:
        """Call it before any regular save, which overwrites the flags."""
        control = state.stateful_callbacks.get("TrainerControl")
        if isinstance(control, dict) and control is not self._inherited_control:
            flags = control.get("args", {})
            self.is_preempted |= bool(flags.get("should_training_stop") and not flags.get("should_save"))
