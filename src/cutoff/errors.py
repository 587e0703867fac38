"""The exception and warning types. Callers tell errors apart by type and attribute, never by message text."""

import os
import warnings
from typing import Any


class CutoffWarning(UserWarning):
    """A problem that need not end training, such as a full disk."""


class ParameterError(ValueError):
    """An argument is invalid, or conflicts with another. `parameter` names it, unless it is empty."""

    def __init__(self, message: str, parameter: str = "") -> None:
        super().__init__(message)
        self.parameter = parameter


class MissingParameterError(ParameterError):
    """`parameter` is required because of `problem`. Another interface can append its own `remedy`."""

    def __init__(self, problem: str, parameter: str, remedy: str = "") -> None:
        self.problem = problem
        self.remedy = remedy or f"pass {parameter}"
        super().__init__(f"{problem}: {self.remedy}.", parameter)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.parameter, self.remedy)


class MetricError(ValueError):
    """A metric is missing, has an invalid value, or differs from the one that the sweep tracks."""


class RunError(ValueError):
    """An operation is invalid for a run's state or name."""


class StorageError(ValueError):
    """A sweep directory does not exist or cannot be read, or a sweep is out of this process's reach."""


class UnwritableDirectoryError(StorageError):
    """A sweep directory cannot be created."""


class FormatError(StorageError):
    """Stored data is corrupt, or has a format that this release does not know."""


def warn_user(message: str) -> None:
    """Issue a `CutoffWarning` that is attributed to the first caller outside cutoff and its adapters."""
    warnings.warn(message, CutoffWarning, skip_file_prefixes=(os.path.dirname(__file__),))
