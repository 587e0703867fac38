"""Stop doomed training runs early without losing the best one."""

import importlib
from typing import TYPE_CHECKING

from cutoff.curve import Curve
from cutoff.decision import Decision
from cutoff.errors import CutoffWarning
from cutoff.migrations import register_moved_classes
from cutoff.monitor import Watcher
from cutoff.record import RunSummary
from cutoff.rules import (
    ACT,
    Needs,
    Outpaced,
    Plateau,
    Progress,
    Rule,
    Stalled,
    Target,
    Threshold,
    TimeLimit,
    Unrecoverable,
    Verdict,
)
from cutoff.run import Run
from cutoff.state import RunState, StopCause
from cutoff.sweep import Sweep

register_moved_classes()

# Training needs none of these, so they are loaded when they are first used.
_LAZY_MODULES = {
    "LogError": "cutoff.logs",
    "Replay": "cutoff.replays",
    "plot": "cutoff.report.plot",
    "read_logs": "cutoff.logs",
    "replay": "cutoff.replays",
    "trial_curve": "cutoff.logs",
}

if TYPE_CHECKING:
    from cutoff.logs import LogError, read_logs, trial_curve
    from cutoff.replays import Replay, replay
    from cutoff.report.plot import plot
else:

    def __getattr__(name):
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'cutoff' has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY_MODULES[name]), name)

    def __dir__():
        return sorted([*globals(), *_LAZY_MODULES])


__all__ = [
    "ACT",
    "Curve",
    "CutoffWarning",
    "Decision",
    "LogError",
    "Needs",
    "Outpaced",
    "Plateau",
    "Progress",
    "Replay",
    "Rule",
    "Run",
    "RunState",
    "RunSummary",
    "Stalled",
    "StopCause",
    "Sweep",
    "Target",
    "Threshold",
    "TimeLimit",
    "Unrecoverable",
    "Verdict",
    "Watcher",
    "plot",
    "read_logs",
    "replay",
    "trial_curve",
]
