"""The result of each report."""

from dataclasses import dataclass
from typing import Any

from cutoff.migrations import migrate_decision
from cutoff.state import StopCause


@dataclass(frozen=True)
class Decision:
    """Whether to stop, and why. `str(decision)` is a sentence, and `bool(decision)` is `stop`.

    Attributes:
        reason: The code of the rule that fired, or None. In a dry run it is set while `stop` stays False.
        threshold: The threshold, in the metric's own units.
        peers: The number of other runs that this one was compared with.
        leader: The name of the run that it lost to.
        worth: The expected utility of training on. At the default strictness the sweep's rule cuts below 0.
        misses: The number of consecutive reports at which the rule has fired, which `patience` counts.
        cause: The category of `reason`, or None.
    """

    stop: bool
    epoch: float
    value: float | None
    reason: str | None = None
    threshold: float | None = None
    peers: int = 0
    detail: str = ""
    leader: str | None = None
    worth: float | None = None
    misses: int = 0
    cause: StopCause | None = None

    def __bool__(self) -> bool:
        return self.stop

    def __str__(self) -> str:
        explanation = f": {self.detail} ({self.reason})" if self.reason else ""
        if self.reason and not self.epoch:
            return f"{'Skipped' if self.stop else 'Would skip'}{explanation}."
        verb = "Stopped" if self.stop else "Would stop" if self.reason else "Continuing"
        value = "no value" if self.value is None else f"value {self.value:.6g}"
        threshold = "" if self.threshold is None else f" against threshold {self.threshold:.6g}"
        return f"{verb} at epoch {self.epoch:.10g} with {value}{threshold}{explanation}."

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cause": self.cause and self.cause.value}

    def __setstate__(self, state: Any) -> None:
        fields = migrate_decision(state)
        vars(self).update(fields, cause=fields["cause"] and StopCause(fields["cause"]))
