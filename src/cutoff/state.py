"""The lifecycle of one attempt at a run. `TRANSITIONS` lists every change of state, and each records its cause.

No transition leads back: resuming starts a new attempt. A killed process records nothing, so its attempt stays
`RUNNING`, and `sweep.liveness` detects that.
"""

from enum import StrEnum, auto


class RunState(StrEnum):
    RUNNING = auto()
    PAUSED = auto()
    FINISHED = auto()
    CUT = auto()
    DIVERGED = auto()
    ABORTED = auto()

    __repr__ = str.__repr__


class StopCause(StrEnum):
    MAX_EPOCHS = auto()
    CLOSED = auto()  # The caller ended it, as its own early stopping does.
    TARGET = auto()
    RULE = auto()  # A rule on the run's own curve.
    COMPARISON = auto()  # A rule that compares it with other runs.
    EXTERNAL = auto()  # Another library pruned it.
    DIVERGENCE = auto()
    ERROR = auto()  # It raised, or was closed without a report.
    PAUSE = auto()

    __repr__ = str.__repr__


# Each row has a source state, a target state, and the causes that lead there.
_TRANSITION_ROWS = [
    (RunState.RUNNING, RunState.FINISHED, [StopCause.MAX_EPOCHS, StopCause.CLOSED, StopCause.TARGET]),
    (RunState.RUNNING, RunState.CUT, [StopCause.RULE, StopCause.COMPARISON, StopCause.EXTERNAL]),
    (RunState.RUNNING, RunState.DIVERGED, [StopCause.DIVERGENCE]),
    (RunState.RUNNING, RunState.ABORTED, [StopCause.ERROR]),
    (RunState.RUNNING, RunState.PAUSED, [StopCause.PAUSE]),
    (RunState.PAUSED, RunState.CUT, [StopCause.COMPARISON]),
    # A run can keep reporting after `max_epochs`.
    (RunState.FINISHED, RunState.CUT, [StopCause.RULE, StopCause.COMPARISON]),
    (RunState.FINISHED, RunState.DIVERGED, [StopCause.DIVERGENCE]),
]
TRANSITIONS = {(source, cause): target for source, target, causes in _TRANSITION_ROWS for cause in causes}
