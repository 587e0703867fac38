"""Conversion of Optuna trials to curves. The pruner and replay share it, so that they number epochs identically."""

from itertools import islice
from typing import Any

import numpy as np

from cutoff.curve import Curve
from cutoff.logs.logged import Curves, LoggedCurve


def trial_curve(trial: Any, first: int = 0) -> Curve:
    """Return an Optuna trial's intermediate values, sorted by step. Steps are epochs, zero-based if step 0 exists.

    The earliest `first` reports are skipped, so that a long trial can be read incrementally.

    >>> from types import SimpleNamespace
    >>> trial_curve(SimpleNamespace(intermediate_values={1: 0.5, 0: 0.9})).epochs
    array([1., 2.])
    """
    reports = trial.intermediate_values
    steps = sorted(islice(reversed(reports), len(reports) - first))
    offset = 1 if 0 in reports else 0
    values = [reports[step] for step in steps]
    return Curve(epochs=np.array(steps, float) + offset, values=np.array(values, float))


def read_study(study: Any, monitor: str | None) -> Curves:
    is_maximized = study.direction.name == "MAXIMIZE"
    return {
        f"trial {trial.number}": LoggedCurve(
            epochs=curve.epochs,
            values=curve.values,
            params=dict(trial.params),
            monitor=monitor,
            mode="max" if is_maximized else "min",
            unfinished=trial.state.name != "COMPLETE",
        )
        for trial in study.trials
        if len(curve := trial_curve(trial))
    }
