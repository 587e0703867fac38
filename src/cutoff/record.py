"""The data of one run: `RunRecord` while it changes, and `RunSummary` as users see it."""

import copy
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cutoff.curve import Curve, History
from cutoff.decision import Decision
from cutoff.fingerprint import Fingerprint
from cutoff.state import RunState, StopCause

type RankBy = Literal["best", "last"]
type Repeat = int | str | None
type PolicyConfig = dict[str, Any]

RANK_BY_CHOICES: tuple[RankBy, ...] = ("best", "last")


def generate_id() -> str:
    return os.urandom(6).hex()  # Not from `random`, which training scripts seed identically in every process.


class ProcessInfo(NamedTuple):
    """The process that started a run. The strings are random or hashed, so they disclose nothing."""

    machine: str = ""
    pid: int = 0
    process: str = ""
    command: str = ""
    launch: str = ""  # Identifies one `Sweep` object and its copies.


@dataclass(eq=False, kw_only=True)
class RunRecord:
    """One attempt at a run. Once the attempt has started, only `events.apply_event` changes its stored fields."""

    name: str
    history: History
    max_epochs: float | None
    id: str = field(default_factory=generate_id)
    is_named: bool = True  # If not, `name` is generated, and users see the params that differ.
    params: dict[str, Any] = field(default_factory=dict)
    user_param_keys: tuple[str, ...] | None = None  # None unless an adapter captured params too.
    repeat: Repeat = None
    repeats: int | None = None
    search: str = ""  # Repeats are compared only with those of the same search.
    task: str = ""
    fingerprint: Fingerprint | None = None
    early_stopping_patience: float | None = None  # In epochs, where an adapter has found an early stopper.
    unit: str = "epoch"
    origin: ProcessInfo = field(default_factory=ProcessInfo)
    started: float = 0.0
    updated: float = 0.0
    checkpoints: dict[float, str] = field(default_factory=dict)  # By epoch. Infinity stands for the whole run.

    attempt: int = 1
    replaces: str = ""  # The id of the attempt that this one resumes or restarts.
    replaced_at: float = 0.0  # The last epoch of that attempt. If it reports a later one, both are alive.
    restart_count: int = 0

    state: RunState = RunState.RUNNING
    cause: StopCause | None = None
    decision: Decision | None = None
    policy: PolicyConfig | None = None  # The policy that made `decision`.
    cut_by: str = ""  # The stored name of the run that it lost to.
    misses: int = 0
    rank_by: RankBy = "best"
    generation: int = 0
    matches_previous: bool | None = None  # False separates its generation from the earlier ones.

    # These are local to one process, and not stored.
    monitor: str | None = None
    owner: Callable[[], object] | None = None  # A weak reference that dies with the `Run`.
    sequence: int = 0  # The order in which this process learned of the attempts.
    seen_at: float = 0.0  # The monotonic time at which its last event was read.
    written_after: float = -math.inf  # The earliest monotonic time at which that event can have been written.
    longest_silence: float = 0.0  # In seconds, of those that it has come back from.
    missing_since: float = math.inf  # The monotonic time at which its process was first not found.
    is_proxy: bool = False  # Another score, on other data, will select the winner.

    def create_next_attempt(self) -> RunRecord:
        """Return an attempt that continues from a copy of this one."""
        return copy.replace(
            self,
            history=History(self.history.sign, self.history.to_rows()),
            checkpoints=dict(self.checkpoints),
            state=RunState.RUNNING,
            cause=None,
            id=generate_id(),
            attempt=self.attempt + 1,
            replaces=self.id,
            replaced_at=self.history.last_epoch,
            missing_since=math.inf,
        )

    def get_checkpoint(self, epoch: float | None) -> str | None:
        """Return the checkpoint of the whole run, or else the one that was reported at `epoch`."""
        return self.checkpoints.get(math.inf) or self.checkpoints.get(epoch or 0.0)

    @property
    def user_params(self) -> dict[str, Any]:
        keys = self.user_param_keys
        return self.params if keys is None else {key: self.params[key] for key in keys}

    @property
    def is_pruned(self) -> bool:
        """Whether it was cut for trailing other runs."""
        return self.cause in (StopCause.COMPARISON, StopCause.EXTERNAL)

    @property
    def is_complete(self) -> bool:
        """Whether it ended independently of other runs, so that no more training would have followed."""
        return self.state is RunState.FINISHED or self.cause is StopCause.RULE


@dataclass(frozen=True)
class RunSummary:
    """One run of a sweep, or one configuration over its repeats.

    Attributes:
        best_value: The value that ranks it: its best without `glitches`, or the mean of that over its repeats.
        decision: The stop, or in a dry run the stop that was withheld.
        out: Why it is excluded from comparisons, or None: "diverged", "aborted", "killed", "silent", "forgotten",
            "replaced" or "earlier launch".
        started, updated: The Unix times of its start and its last event.
        glitches: The epochs whose values cannot be real, and are left out.
        runs: A configuration's repeats. Its `curve`, `best_epoch` and `checkpoint` are those of the best one.
        cause: What ended it, or None.
        attempt: Its number among the run's attempts. Each resume and each retraining is one.
    """

    name: str
    state: RunState
    params: dict[str, Any]
    max_epochs: float | None
    curve: Curve
    best_epoch: float | None
    best_value: float | None
    decision: Decision | None
    updated: float
    started: float = 0.0
    out: str | None = None
    repeat: Repeat = None
    runs: tuple[RunSummary, ...] = ()
    checkpoint: str | None = None
    glitches: tuple[float, ...] = ()
    unit: str = "epoch"
    epochs_saved: float = 0.0
    epochs_would_save: float = 0.0
    cause: StopCause | None = None
    attempt: int = 1
    rank_by: RankBy = "best"

    @property
    def epochs_trained(self) -> float:
        if self.runs:
            return sum(run.epochs_trained for run in self.runs)
        return float(self.curve.epochs[-1]) if len(self.curve) else 0.0
