"""The base class for users' own adapters."""

import weakref
from collections.abc import Mapping
from typing import Any

from cutoff.monitor.adapter import AdapterType, define_adapter
from cutoff.monitor.context import FitContext, StartMode


@define_adapter
class Watcher(AdapterType):
    """Call `begin` before training, `observe` after each evaluation and `end` afterwards.

    It takes the options of `cutoff.monitor.options.AdapterOptions`.

    >>> watcher = Watcher("val_loss")
    >>> watcher.begin(horizon=30)
    >>> watcher.observe(1, {"loss": 0.9, "val_loss": float("nan")})
    cutoff, 'val_loss': Stopped at epoch 1 with value nan: training has diverged (diverged).
    True
    """

    def __post_init__(self) -> None:
        self.initialize_adapter(can_get_mode=type(self).direction_of is not Watcher.direction_of)

    def direction_of(self, monitor: str) -> str | None:
        """Return a metric's direction, where the framework knows it."""
        return None

    def count_classes(self, monitor: str) -> int | None:
        """Return the class count behind an accuracy, where the framework knows it."""
        return None

    def begin(self, *, horizon: float | None, resume: bool = False) -> None:
        """Start a fit that is to end at epoch `horizon`. With `resume` it continues the last fit or a loaded state."""
        watcher = weakref.proxy(self)
        context = FitContext(
            horizon=horizon,
            start_mode=StartMode.RESUME if resume else StartMode.NEW,
            get_mode=lambda metric: watcher.direction_of(metric),
            count_classes=lambda metric: watcher.count_classes(metric),
        )
        self.start_fit(context)

    def observe(
        self, epoch: float, metrics: Mapping[str, Any], *, diverged: bool = False, can_stop: bool = True
    ) -> bool:
        """Report the monitored metric among those of an evaluation, and return whether to stop."""
        return self.training.observe_metrics(epoch, metrics, diverged=diverged, can_stop=can_stop)

    def end(self, *, aborted: bool = False) -> None:
        """End the fit. Unless it was stopped or `aborted`, the run counts as finished."""
        self.training.end_fit(aborted=aborted)
