"""The curve type that the readers return. Pickles refer to this module's path and to the field names."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from cutoff.curve import Curve
from cutoff.metric import Mode
from cutoff.record import RankBy
from cutoff.state import RunState

type Unit = Literal["epoch", "step", "round"]
# The log writers for which replay suggests different code: a script's output, and the Hugging Face Trainer.
type Writer = Literal["script", "trainer"]
type Curves = dict[str, LoggedCurve]


@dataclass(frozen=True, eq=False)
class LoggedCurve(Curve):
    """A curve with the run metadata from its log.

    `max_epochs` is the planned horizon. `unfinished` is true if the run is known to be stopped or still running.
    `unit` is "step" if the log has no epoch counter; `epochs` then contains steps.
    For one fold or seed of several, `configuration` is their common name and `repeat` is this run's label.
    A curve from a sweep has the `state` and `rank_by` that rank it there. For any other, `state` is None.
    """

    params: dict[str, Any] = field(default_factory=dict)
    monitor: str | None = None
    mode: Mode | None = None
    max_epochs: float | None = None
    unfinished: bool = False
    unit: Unit = "epoch"
    writer: Writer | None = None
    configuration: str | None = None
    repeat: int | str | None = None
    state: RunState | None = None
    rank_by: RankBy = "best"

    def is_same_run(self, other: Curve) -> bool:
        """Return whether the curves have epochs in common, and equal values at those epochs."""
        _, left, right = np.intersect1d(self.epochs.round(2), other.epochs.round(2), return_indices=True)
        return len(left) > 0 and np.allclose(self.values[left], other.values[right], rtol=1e-5, atol=0, equal_nan=True)

    def add_namespace(self, namespace: str) -> Self:
        """Return the curve with a prefix on `configuration`, so that those of different tables do not collide."""
        if self.configuration is None:
            return self
        return replace(self, configuration=f"{namespace}/{self.configuration}".removesuffix("/"))


def join_repeat_label(values: list[Any]) -> int | str:
    """Return the `repeat` label for a seed, a fold or both. A single integer value gives an `int`."""
    text = "/".join(str(value).removesuffix(".0") for value in values)
    return int(text) if text.isdecimal() and len(text) < 15 else text
