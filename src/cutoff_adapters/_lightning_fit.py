"""What a Lightning module, its data and the other callbacks reveal about a fit."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from cutoff.errors import ParameterError
from cutoff.metric import is_training_metric
from cutoff.monitor import Fingerprint
from cutoff_adapters import _lightning_loop as loop
from cutoff_adapters._datasets import fingerprint_dataset
from cutoff_adapters._introspection import has_class_named, is_rate_neutral, return_on_error
from cutoff_adapters._torch_weights import has_sharded_parameters, is_nonfinite

_PACKAGES = ("lightning", "pytorch_lightning", "torch")
_OPTIMIZER_PARAMS = ("lr", "weight_decay", "momentum", "betas", "eps")
# Code that uses none of these names cannot reach the learning rate.
_RATE_ACCESS_NAME = re.compile(r"param_groups|optim|sched|^_?opt$", re.IGNORECASE)


def count_classes(module: Any) -> int | None:
    """Return the class count of the module's accuracies from torchmetrics, if they agree."""
    accuracies = [part for part in module.modules() if has_class_named(part, "MulticlassAccuracy", "BinaryAccuracy")]
    counts = {getattr(accuracy, "num_classes", 2) for accuracy in accuracies}
    return counts.pop() if len(counts) == 1 else None


@return_on_error(dict)
def get_hyperparameters(trainer: Any) -> dict[str, Any]:
    """Return the `hparams` of the module and its data, or else the parameters of its optimizer."""
    saved = _read_hparams(trainer.datamodule) | _read_hparams(trainer.lightning_module)
    if saved or not trainer.optimizers:
        return saved
    optimizer = trainer.optimizers[0]
    params = {key: value for key, value in optimizer.defaults.items() if key in _OPTIMIZER_PARAMS}
    return {"optimizer": type(optimizer).__name__} | params


@return_on_error(dict)
def _read_hparams(owner: Any) -> dict[str, Any]:
    return {key: value for key, value in dict(owner.hparams).items() if not str(key).startswith("_")}


def compute_validation_fingerprint(trainer: Any, metric: str) -> Fingerprint | None:
    if is_training_metric(metric) or not trainer.enable_validation:
        return None
    loader_index = int(metric.partition("/dataloader_idx_")[2] or 0)
    return fingerprint_dataset(loop.get_validation_loaders(trainer)[loader_index])


def _list_early_stoppers(trainer: Any) -> list[Any]:
    return [each for each in trainer.early_stopping_callbacks if hasattr(each, "patience")]


@return_on_error(lambda: None)
def get_early_stopping_patience(trainer: Any) -> float | None:
    """`EarlyStopping` counts its checks, which follow either each epoch or each validation."""
    patiences = [
        max(1, stopper.patience) * interval
        for stopper in _list_early_stoppers(trainer)
        if (interval := 1 if stopper._check_on_train_epoch_end else loop.get_validation_interval(trainer))
    ]
    return min(patiences, default=None)


def is_ended_as_nonfinite(trainer: Any, metrics: Mapping[str, Any]) -> bool:
    """Tell whether an `EarlyStopping` ends the fit because its own metric is not finite."""
    return any(each.check_finite and is_nonfinite(metrics.get(each.monitor)) for each in _list_early_stoppers(trainer))


@return_on_error(bool)
def has_constant_rate(trainer: Any) -> bool:
    groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
    has_scheduler = trainer.lr_scheduler_configs or any("initial_lr" in group for group in groups)
    if has_scheduler or not groups or _may_set_rate(trainer.lightning_module):
        return False
    return is_rate_neutral([*trainer.optimizers, *trainer.callbacks], *_PACKAGES)


def _may_set_rate(module: Any) -> bool:
    """Tell whether the user's methods get or use an optimizer, other than to create it."""
    classes = [each for each in type(module).__mro__[:-1] if each.__module__.partition(".")[0] not in _PACKAGES]
    methods = [member for each in classes for member in vars(each).values() if inspect.isfunction(member)]
    codes = [inspect.unwrap(method).__code__ for method in methods]
    return any(
        _RATE_ACCESS_NAME.search(name)
        for code in codes
        if code.co_name not in ("__init__", "configure_optimizers")
        for name in (*code.co_names, *code.co_varnames)
    )


def validate_restorable(trainer: Any) -> None:
    """Raise if the weights are sharded. A copy would be partial, and under ZeRO-3 it would hold only empty tensors."""
    if getattr(trainer.strategy, "zero_stage_3", False) or has_sharded_parameters(trainer.strategy.model):
        raise ParameterError(
            f"restore_best_weights cannot copy the weights that {type(trainer.strategy).__name__} has sharded: "
            "leave it out, add a ModelCheckpoint that monitors the metric, and load callback.checkpoint.",
            "restore_best_weights",
        )
