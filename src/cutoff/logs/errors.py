"""The errors of the log readers."""

import difflib
from collections.abc import Iterable
from typing import Self

from cutoff.metric import format_missing_metric

_MAX_LISTED_METRICS = 50


class LogError(ValueError):
    """A log is invalid or ambiguous. The message names the file, the line and the cause."""


class NotALogError(LogError):
    """A file contains no curves. A directory search skips it."""


class MissingMetricError(LogError):
    """A log does not contain the monitored metric. `available` lists the metrics that it contains."""

    def __init__(self, message: str, available: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.available = set(available)

    @classmethod
    def from_available(cls, source: str, monitor: str | None, available: Iterable[str]) -> Self:
        keys = sorted(set(available) - {""})
        if monitor is None:
            listed = ", ".join(keys[:_MAX_LISTED_METRICS])
            return cls(f"{source}: name the metric with monitor= or --monitor. Available: {listed}.", keys)
        if len(keys) > _MAX_LISTED_METRICS:
            keys = difflib.get_close_matches(monitor, keys, _MAX_LISTED_METRICS, 0)
        return cls(f"{source}: {format_missing_metric(monitor, keys)}", keys)


def abbreviate_names(names: list[str]) -> str:
    """Format the first three `names`, and the count of the others."""
    suffix = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(map(repr, names[:3])) + suffix
