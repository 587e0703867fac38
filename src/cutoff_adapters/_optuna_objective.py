"""Inference: which aggregate of its reported values an Optuna objective returns.

Evidence: complete trials whose result equals exactly one aggregate. The aggregate with the most such trials wins.
Effect: trials are compared by that aggregate.
"""

import math
from collections import Counter
from typing import Any, Literal

import numpy as np

from cutoff import trial_curve

type Aggregate = Literal["best", "last", "mean"]
type Report = tuple[float, float]  # An epoch and its value.


class ObjectiveModel:
    def __init__(self, mode: str) -> None:
        self.aggregate: Aggregate = "best"
        self._mode = mode
        self._trial_counts: Counter[Aggregate] = Counter()

    @property
    def rank_by(self) -> Literal["best", "last"]:
        return "best" if self.aggregate == "best" else "last"

    def add_complete_trial(self, trial: Any) -> None:
        curve = trial_curve(trial)
        best = curve.find_best(self._mode)
        if best is None or trial.value is None:
            return
        results: dict[Aggregate, float] = {"best": best[1], "last": curve.values[-1], "mean": curve.values.mean()}
        matches = [name for name, result in results.items() if math.isclose(result, trial.value, rel_tol=1e-6)]
        if len(matches) == 1:
            self._trial_counts.update(matches)

    def update_aggregate(self) -> bool:
        """Adopt the aggregate with the most trials, and tell whether it has changed."""
        for aggregate, count in self._trial_counts.most_common(1):
            if count > self._trial_counts[self.aggregate]:
                self.aggregate = aggregate
                return True
        return False

    def get_reports(self, trial: Any, start: int = 0) -> list[Report]:
        """Return a trial's reports from index `start` on, as running means if the objective returns their mean."""
        if self.aggregate != "mean":
            curve = trial_curve(trial, start)
            return list(zip(curve.epochs.tolist(), curve.values.tolist(), strict=True))
        curve = trial_curve(trial)
        means = curve.values.cumsum() / np.arange(1, len(curve) + 1)
        return list(zip(curve.epochs.tolist(), means.tolist(), strict=True))[start:]
