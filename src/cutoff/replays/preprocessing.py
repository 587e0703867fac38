"""Normalization of logs before a replay, with notes on whatever limits the result."""

import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Hashable
from copy import replace

import numpy as np

from cutoff.errors import ParameterError
from cutoff.logs.errors import LogError, abbreviate_names
from cutoff.logs.logged import Curves, LoggedCurve

_INTERVAL_TOLERANCE = 1.05  # Logs round fractional epochs.
# A length counts as planned if at least this number and this fraction of the logs end there.
_MIN_PLANNED_COUNT = 3
_MIN_PLANNED_FRACTION = 0.15


def preprocess_curves(curves: Curves, max_epochs: float | None) -> tuple[Curves, list[str]]:
    """Join resumed logs, and set each curve's `max_epochs`. Return the curves and the notes."""
    step_logs = [name for name, curve in curves.items() if curve.unit == "step"]
    if 0 < len(step_logs) < len(curves):
        raise LogError(
            f"Some logs count epochs, but others only steps ({abbreviate_names(step_logs)}): replay them separately."
        )
    curves, joined = _join_resumed_logs(curves)
    longest = max(map(_get_last_epoch, curves.values()))
    if longest <= min(curve.epochs[0] for curve in curves.values()) and max_epochs is None and len(curves) > 1:
        raise LogError("Each run has only one value, but a replay requires the metric at several epochs.")
    planned = [] if max_epochs else _infer_planned_lengths(curves, longest)
    curves = {
        name: _truncate_curve(curve, max_epochs or _infer_horizon(curve, longest, planned))
        for name, curve in curves.items()
    }
    empty = [name for name, curve in curves.items() if not len(curve)]
    curves = {name: curve for name, curve in curves.items() if len(curve)}
    if not curves:
        raise ParameterError(f"No run has a value within max_epochs={max_epochs:g}: increase it.", "max_epochs")

    notes = []
    if truncated := find_truncated_logs(curves):
        notes.append(
            f"{len(truncated)} of {len(curves)} logs were already cut short ({abbreviate_names(truncated)}). Their "
            "endings are "
            "unknown, so one of them might have been the best, and only their logged epochs count."
        )
    if planned:
        lengths = " or ".join(f"{length:g}" for length in planned)
        notes.append(f"Many logs end at {lengths}, which is taken to be the length that those runs were given.")
    if joined:
        notes.append(f"Resumed logs were joined to the runs that they continue: {abbreviate_names(joined)}.")
    if resumed := [name for name, curve in curves.items() if get_start_epoch(curve)]:
        notes.append(
            f"Logs that begin late, as resumed runs do, are judged only from there on: {abbreviate_names(resumed)}."
        )
    if empty:
        notes.append(f"Logs that begin after max_epochs are left out: {abbreviate_names(empty)}.")
    if len(curves) == 1:
        notes.append("There is only one run, and a sweep cuts a run by comparing it with others.")
    return curves, notes


def find_truncated_logs(curves: Curves) -> list[str]:
    """Return the names of the logs that end before their `max_epochs` without diverging."""
    return [
        name
        for name, curve in curves.items()
        if math.isfinite(curve.values[-1])
        and _get_last_epoch(curve) + _get_interval(curve) / _INTERVAL_TOLERANCE <= (curve.max_epochs or 0)
    ]


def get_start_epoch(curve: LoggedCurve) -> float:
    """Return the number of epochs trained before the log begins: 0, unless the run was resumed."""
    start_epoch = float(curve.epochs[0]) - _get_interval(curve)
    return start_epoch if start_epoch > _INTERVAL_TOLERANCE * _get_interval(curve) else 0.0


def make_hashable(value: object) -> Hashable:
    """Return a dictionary key for sanitized hyperparameters. 1, 1.0 and True give different keys."""
    if isinstance(value, dict):
        return frozenset((key, make_hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(make_hashable, value))
    return type(value), value


def _get_last_epoch(curve: LoggedCurve) -> float:
    return float(curve.epochs[-1])


def _get_interval(curve: LoggedCurve) -> float:
    """Return the number of epochs between evaluations."""
    return float(np.diff(curve.epochs[:3]).max() if len(curve) > 1 else curve.epochs[0])


def _may_end_at_horizon(curve: LoggedCurve) -> bool:
    return curve.max_epochs is None and not curve.unfinished and math.isfinite(curve.values[-1])


def _infer_planned_lengths(curves: Curves, longest: float) -> list[float]:
    """Return the horizons below `longest`, if a few lengths cover nearly all logs that have no `max_epochs`."""
    counts = Counter(_get_last_epoch(curve) for curve in curves.values() if _may_end_at_horizon(curve))
    min_count = max(_MIN_PLANNED_COUNT, _MIN_PLANNED_FRACTION * counts.total())
    common = {length: count for length, count in counts.items() if count >= min_count}
    is_planned = sum(common.values()) >= 0.8 * counts.total()
    return sorted(length for length in common if length < longest) if is_planned else []


def _infer_horizon(curve: LoggedCurve, longest: float, planned: list[float]) -> float:
    last_epoch = _get_last_epoch(curve)
    if curve.max_epochs is not None:
        return max(curve.max_epochs, last_epoch)
    return last_epoch if last_epoch in planned and _may_end_at_horizon(curve) else longest


def _truncate_curve(curve: LoggedCurve, horizon: float) -> LoggedCurve:
    end = int(np.searchsorted(curve.epochs, horizon * (1 + 1e-9), side="right"))
    seconds = None if curve.seconds is None else curve.seconds[:end]
    epochs = np.minimum(curve.epochs[:end], horizon)
    return replace(curve, epochs=epochs, values=curve.values[:end], seconds=seconds, max_epochs=horizon)


def _join_resumed_logs(curves: Curves) -> tuple[Curves, list[str]]:
    """Append each resumed log to the only earlier log that has its directory and params and ends at its start."""
    merged: Curves = {}
    names_by_end: dict[tuple[Hashable, float], list[str]] = defaultdict(list)
    joined = []
    for name, curve in curves.items():
        params = {key: value for key, value in curve.params.items() if not key.startswith(("resume", "logging_dir"))}
        identity = posixpath.dirname(name), make_hashable(params)
        candidates = names_by_end[identity, round(get_start_epoch(curve), 6)]
        if len(candidates) == 1 and curve.state is None:
            joined.append(name)
            name = candidates.pop()
            curve = _concatenate_curves(merged[name], curve)
        merged[name] = curve
        if _get_last_epoch(curve) > 1e-6:
            names_by_end[identity, round(_get_last_epoch(curve), 6)].append(name)
    return merged, joined


def _concatenate_curves(first: LoggedCurve, second: LoggedCurve) -> LoggedCurve:
    seconds = None
    if first.seconds is not None and second.seconds is not None:
        seconds = np.append(first.seconds, first.seconds[-1] + second.seconds)
    epochs = np.append(first.epochs, second.epochs)
    values = np.append(first.values, second.values)
    return replace(second, epochs=epochs, values=values, seconds=seconds)
