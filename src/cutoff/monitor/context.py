"""What a framework knows at the start of a fit."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice
from typing import Any

from cutoff.fingerprint import Fingerprint
from cutoff.params import MAX_ITEMS, sanitize_params
from cutoff.record import RankBy


class StartMode(Enum):
    NEW = auto()
    RESUME = auto()  # It continues the previous fit, or the state that was loaded.
    NEXT_STAGE = auto()  # The same, but it counts its epochs from 1 again.


@dataclass(frozen=True, kw_only=True)
class FitContext:
    """No function here may refer to the adapter: dropping the adapter must free its run at once.

    Attributes:
        horizon: The epoch at which the fit is set to end.
        is_horizon_provisional: The adapter calls `revise_horizon` before the first report.
        start_epoch: The epochs trained before the fit. With 0 the run is judged afresh, whatever its name.
        default_metric: The framework's choice of metric.
        captured: The hyperparameters that the framework knows.
        fingerprint: Of the validation data, from `compute_fingerprint`.
        get_fingerprint: Returns the `fingerprint` of the data behind a metric. Only a sweep calls it, and it may raise.
        early_stopping_patience: The epochs without improvement after which the framework's own early stopper ends it.
        has_constant_rate: The learning rate is known to have no decay ahead of it.
        unit, rank_by, is_proxy, search: As in `Sweep.run` and `Run`.
        is_exempt: The fit is never stopped.
        is_blocking: The fit occupies its thread, so it has ended once the thread starts another.
        has_finished: Tells whether a fit that ended without a call to `end_fit` completed.
        get_mode: Returns a metric's direction, or None.
        is_mode_deferred: `get_mode` can answer only once the metric has been logged.
        count_classes: Returns the class count behind an accuracy, or None.
        message_prefix: Printed before the sentence at a stop.
    """

    horizon: float | None = None
    is_horizon_provisional: bool = False
    start_epoch: float | None = None
    start_mode: StartMode = StartMode.NEW
    default_metric: str | None = None
    captured: Mapping[str, Any] = field(default_factory=dict)
    fingerprint: Fingerprint | None = None
    get_fingerprint: Callable[[str], Fingerprint | None] | None = None
    early_stopping_patience: float | None = None
    has_constant_rate: bool = False
    unit: str = "epoch"
    rank_by: RankBy = "best"
    is_proxy: bool = False
    search: str = ""
    is_exempt: bool = False
    is_blocking: bool = False
    has_finished: Callable[[], bool] | None = None
    get_mode: Callable[[str], str | None] | None = None
    is_mode_deferred: bool = False
    count_classes: Callable[[str], int | None] | None = None
    message_prefix: str = ""

    def resolve_for_sweep(self, metric: str) -> FitContext:
        """Return a copy with the fingerprint of `metric`, and with hyperparameters that can be stored."""
        fingerprint = self.fingerprint
        if self.get_fingerprint is not None:
            with suppress(Exception):  # A container of data can raise anything, and a fit needs no fingerprint.
                fingerprint = self.get_fingerprint(metric)
        captured = {key: _replace_unstorable(value) for key, value in islice(self.captured.items(), MAX_ITEMS)}
        patience = self.early_stopping_patience
        return copy.replace(
            self,
            fingerprint=fingerprint,
            get_fingerprint=None,
            captured=captured,
            early_stopping_patience=patience if (patience or 0) > 0 else None,  # Zero or less disables a stopper.
        )


def _replace_unstorable(value: Any) -> Any:
    """The user did not ask for a captured value to be stored, so one that raises is recorded by its type."""
    try:
        sanitize_params({"value": value})
    except Exception:
        return type(value).__name__
    return value
