"""The Adaptive Cutoff Threshold of HiveNAS (github.com/ThunderStruct/HiveNAS)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from cutoff.curve import FloatArray
from cutoff.errors import MetricError, ParameterError
from cutoff.rules.base import Needs, Progress, Rule, Verdict
from cutoff.rules.simple import judge_threshold, meets_threshold
from cutoff.validation import validate_integer, validate_number


@dataclass(frozen=True)
class ACT(Rule):
    """Stop when accuracy is under a threshold that starts a little above chance and rises towards the ceiling.

        base = chance + beta (ceiling - chance)
        T(e) = ceiling - 1 / (1 / (ceiling - base) + zeta (e - 1) / ceiling)

    `chance` is 1 / `n_classes` unless given. Before epoch 1 the threshold falls linearly to 0.

    >>> ACT(n_classes=10).threshold([1, 2, 3]).round(6).tolist()
    [0.325, 0.42246, 0.495327]
    """

    n_classes: int | None = None
    beta: float = 0.25
    zeta: float = 0.25
    chance: float | None = None
    ceiling: float = 1.0

    needs = Needs(accuracy=True)

    def __post_init__(self) -> None:
        if self.n_classes is None and self.chance is None:
            raise ParameterError("ACT needs n_classes, or chance: the accuracy of guessing.", "n_classes")
        if self.n_classes is not None:
            if self.n_classes == 1:
                raise ParameterError(
                    "n_classes must be at least 2, got 1. One sigmoid output means n_classes=2.", "n_classes"
                )
            validate_integer("n_classes", self.n_classes, minimum=2)
        if self.chance is not None:
            validate_number("chance", self.chance, minimum=0, maximum=1)
        validate_number("beta", self.beta, minimum=0, below=1)
        validate_number("zeta", self.zeta, minimum=0)
        validate_number("ceiling", self.ceiling, above=self._chance, maximum=1)

    @property
    def _chance(self) -> float:
        return 1 / (self.n_classes or 1) if self.chance is None else self.chance

    @overload
    def threshold(self, epoch: float) -> float: ...
    @overload
    def threshold(self, epoch: Sequence[float] | NDArray[Any]) -> FloatArray: ...
    def threshold(self, epoch: float | Sequence[float] | NDArray[Any]) -> float | FloatArray:
        """Return the accuracy needed after `epoch` epochs, counted from 1."""
        epochs = np.asarray(epoch, dtype=float)
        if not (epochs > 0).all():
            raise ParameterError(f"Epochs count from 1 and must be above 0, got {epochs.min():g}.", "epoch")
        thresholds = self._compute_schedule(np.maximum(epochs, 1)) * np.minimum(epochs, 1)
        return float(thresholds) if epochs.ndim == 0 else np.asarray(thresholds)

    def _compute_schedule(self, epoch: Any) -> Any:
        headroom = (1 - self.beta) * (self.ceiling - self._chance)
        return self.ceiling - 1 / (1 / headroom + self.zeta * (epoch - 1) / self.ceiling)

    def judge(self, progress: Progress) -> Verdict:
        epoch = progress.epoch
        threshold = self._compute_schedule(epoch) if epoch >= 1 else self.threshold(epoch)
        return judge_threshold(progress.score, threshold, "act", "below the ACT threshold")


def validate_accuracy(value: float) -> None:
    if value < 0 or not meets_threshold(1.0, value):
        raise MetricError(
            f"ACT needs an accuracy between 0 and 1, got {value:g}. Divide a percentage by 100; "
            "for a loss or any other metric use a sweep, or a rule such as Plateau."
        )
