"""Inference: whether a fit continues the run of the previous fit, where the framework does not say.

Evidence: it starts at the epoch where that fit ended, or it trains the same model within the stated `max_epochs`.
Effect: both fits are one run with one curve.
"""

import weakref
from typing import Any

from cutoff.errors import warn_user
from cutoff.monitor import Adapter, StartMode


def infer_start_mode(adapter: Adapter, start_epoch: float, horizon: float | None) -> StartMode:
    """Return `RESUME` if a fit that starts after `start_epoch` epochs continues the previous one."""
    last = adapter.training
    # After a stop, a fit with another length is a new run, such as fine-tuning.
    has_new_length = last.stopped and last.horizon not in (None, last.factory.get_horizon(horizon))
    is_adjacent = start_epoch > 0 and (last.is_unfinished or start_epoch in (last.epoch, last.best_epoch))
    return StartMode.RESUME if is_adjacent and not has_new_length else StartMode.NEW


def can_add_stage(adapter: Adapter, epoch_count: float | None) -> bool:
    """Tell whether the run's stated length leaves room for another fit of `epoch_count` epochs."""
    horizon = adapter.create_factory().get_horizon()
    if horizon is None or epoch_count is None:
        return False
    return epoch_count < horizon and adapter.training.epoch + epoch_count <= horizon


class StageDetector:
    def __init__(self) -> None:
        self._last_model: weakref.ref[Any] | None = None

    def is_next_stage(self, adapter: Adapter, model: Any, epoch_count: float | None) -> bool:
        """Record the model of a new fit, and tell whether the fit is the next one in a loop of fits."""
        is_same_model = self._last_model is not None and self._last_model() is model
        self._last_model = weakref.ref(model)
        if is_same_model and epoch_count == adapter.training.epoch == 1 and not adapter.create_factory().get_horizon():
            warn_user("Each fit of one epoch counts as a whole run, so none is stopped: pass max_epochs.")
        return is_same_model and can_add_stage(adapter, epoch_count)
