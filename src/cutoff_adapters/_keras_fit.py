"""What the arguments of a Keras `fit` reveal: its validation data, and what its other callbacks do."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from cutoff.monitor import Fingerprint, TrainingMonitor
from cutoff_adapters._datasets import fingerprint_arrays, fingerprint_dataset
from cutoff_adapters._introspection import has_class_named, is_rate_neutral, return_on_error
from cutoff_adapters._keras_model import get_optimizer

_PACKAGES = ("keras", "tf_keras", "keras_tuner")


def compute_validation_fingerprint(validation_data: Any, metric: str) -> Fingerprint | None:
    if not metric.startswith("val_"):
        return None
    if isinstance(validation_data, tuple | list):
        features, labels = [*validation_data, None][:2]
        return fingerprint_arrays(_get_first_array(features), _get_first_array(labels))
    return fingerprint_dataset(validation_data) if has_class_named(validation_data, "DataLoader") else None


def _get_first_array(data: Any) -> Any:
    """A model with several inputs or outputs gets a list or a mapping of arrays."""
    if isinstance(data, Mapping):
        return _get_first_array(data[min(data)])
    return data[0] if isinstance(data, tuple | list) and hasattr(data[0], "shape") else data


@return_on_error(lambda: None)
def get_early_stopping_patience(callbacks: Iterable[Any], validation_freq: Any) -> float | None:
    """`EarlyStopping` counts the epochs that have its metric. `validation_freq` is an interval or a list of epochs."""
    if isinstance(validation_freq, Iterable):
        validation_freq = max(end - start for start, end in pairwise([0, *sorted(validation_freq)]))
    patiences = [
        max(1, stopper.patience) * (validation_freq if stopper.monitor.startswith("val_") else 1)
        for stopper in callbacks
        if has_class_named(stopper, "EarlyStopping")
    ]
    return min(patiences, default=None)


@return_on_error(bool)
def has_constant_rate(model: Any, callbacks: Sequence[Any]) -> bool:
    optimizer = get_optimizer(model)
    has_schedule = not isinstance(optimizer.get_config()["learning_rate"], float)
    has_custom_step = model.train_step.__module__.partition(".")[0] not in _PACKAGES
    is_known = bool(callbacks) and not has_custom_step
    return is_known and not has_schedule and is_rate_neutral([optimizer, *callbacks], *_PACKAGES)


class CheckpointTracker:
    """What a fit's `ModelCheckpoint` and `OrbaxCheckpoint` write. They may run before or after ours in each epoch."""

    def __init__(self, callbacks: Iterable[Any]) -> None:
        savers = [other for other in callbacks if getattr(other, "save_freq", None) == "epoch"]
        self._savers = [saver for saver in savers if hasattr(saver, "save_best_only")]
        self._bests = self._get_bests()
        self._last_epoch = 0
        self._logs: Mapping[str, Any] = {}

    def _get_bests(self) -> list[Any]:
        return [getattr(saver, "best", None) for saver in self._savers]

    def set_last_epoch(self, epoch: int, logs: Mapping[str, Any]) -> None:
        self._last_epoch = epoch
        self._logs = logs

    def record_saved_files(self, training: TrainingMonitor) -> None:
        """Record each file that was written at the end of the last epoch."""
        previous_bests, self._bests = self._bests, self._get_bests()
        for saver, previous_best, best in zip(self._savers, previous_bests, self._bests, strict=True):
            if self._last_epoch and (path := self._get_saved_path(saver, previous_best, best)):
                training.record_checkpoint(path, self._last_epoch)

    @return_on_error(lambda: None)  # A custom saver may build its paths in another way.
    def _get_saved_path(self, saver: Any, previous_best: Any, best: Any) -> str | None:
        if saver.save_best_only and best == previous_best:
            return None
        if has_class_named(saver, "OrbaxCheckpoint"):
            return os.path.join(saver.directory, str(self._last_epoch - 1))
        return str(os.fspath(saver.filepath)).format(**{**self._logs, "epoch": self._last_epoch})

    @return_on_error(lambda: None)  # The saver reports a failed write itself.
    def wait_until_saved(self) -> None:
        """`OrbaxCheckpoint` writes in the background."""
        for saver in self._savers:
            if has_class_named(saver, "OrbaxCheckpoint"):
                saver.wait_until_finished()
