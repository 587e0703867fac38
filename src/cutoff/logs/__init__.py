"""Readers that convert training logs to curves. Each file format is parsed to a `Table`, which is split into runs."""

from cutoff.logs.errors import LogError
from cutoff.logs.logged import LoggedCurve
from cutoff.logs.read import read_logs
from cutoff.logs.studies import trial_curve

__all__ = ["LogError", "LoggedCurve", "read_logs", "trial_curve"]
