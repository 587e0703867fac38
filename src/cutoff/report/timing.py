"""The time that a sweep's stops have saved.

The time until a run's first report includes imports, loading data and compiling, so it never counts as an epoch's.
"""

import numpy as np

from cutoff.record import RunSummary

# If more of the saved epochs belong to runs that could not be timed, the total is only a lower bound.
_MAX_UNTIMED_FRACTION = 0.1


def get_seconds_trained(run: RunSummary) -> float:
    return 0.0 if run.curve.seconds is None or not len(run.curve) else float(run.curve.seconds[-1])


def _measure_epoch_seconds(run: RunSummary) -> float | None:
    """Return the lower median, which leaves out a pause or a second start-up."""
    curve = run.curve
    if curve.seconds is None or len(curve) < 2 or not curve.seconds[-1]:
        return None
    return max(0.0, float(np.quantile(np.diff(curve.seconds) / np.diff(curve.epochs), 0.5, method="lower")))


def estimate_seconds_saved(ranking: list[RunSummary]) -> tuple[float, bool]:
    """Return the seconds, and whether they are only a lower bound.

    A run with fewer than two reports counts as the fastest of its other repeats, or else of all runs.
    """
    groups = [[(run, _measure_epoch_seconds(run)) for run in entry.runs or [entry]] for entry in ranking]
    fastest = min((seconds for group in groups for _, seconds in group if seconds is not None), default=0.0)
    total_seconds = total_epochs = untimed_epochs = 0.0
    for group in groups:
        timed = [seconds for _, seconds in group if seconds is not None]
        for run, seconds in group:
            if seconds is None:
                seconds = min(timed, default=fastest)
                if len(run.curve):
                    seconds = min(seconds, get_seconds_trained(run) / run.epochs_trained)
            total_seconds += seconds * run.epochs_saved
            total_epochs += run.epochs_saved
            untimed_epochs += 0.0 if timed else run.epochs_saved
    return total_seconds, untimed_epochs > _MAX_UNTIMED_FRACTION * total_epochs
