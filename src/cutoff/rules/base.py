"""A rule is an immutable, picklable value, and its verdict is a pure function of a `Progress`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from cutoff.curve import History
from cutoff.rules.peers import PeerSnapshot
from cutoff.state import StopCause


class Needs(NamedTuple):
    """What a rule requires: other runs, the length of a full run, or a metric that is an accuracy."""

    peers: bool = False
    horizon: bool = False
    accuracy: bool = False


class Progress(NamedTuple):
    """A run as of the report at index `at` of its history. Scores are values signed so that higher is better."""

    history: History
    at: int
    max_epochs: float | None
    peers: PeerSnapshot | None = None
    grace: float = 0.0
    last_stoppable_epoch: float = 0.0  # Of the last earlier report that could have stopped the run.

    @property
    def epoch(self) -> float:
        return self.history.epochs[self.at]

    @property
    def score(self) -> float:
        return self.history.scores[self.at]

    @property
    def sign(self) -> float:
        """1 where higher values are better, else -1. Multiplying by it converts values to scores and back."""
        return self.history.sign


class Verdict(NamedTuple):
    """A rule's result. `threshold` is a score. `grace` and `patience` do not delay a stop that `is_immediate`."""

    fires: bool
    threshold: float | None = None
    reason: str = ""
    detail: str = ""
    peers: int = 0
    is_immediate: bool = False
    leader: str | None = None
    worth: float | None = None
    cause: StopCause = StopCause.RULE


class Rule(ABC):
    """A stopping rule. `a | b` stops when either does, and `a & b` when both do."""

    needs: Needs = Needs()

    @abstractmethod
    def judge(self, progress: Progress) -> Verdict | None:
        """Return the verdict on a finite report, or None to abstain."""

    def is_comparison_due(self, previous_epoch: float, epoch: float, horizon: float) -> bool:
        """Tell whether a report at `epoch`, after one at `previous_epoch`, is compared with other runs."""
        return self.needs.peers

    def judge_start(self, peers: PeerSnapshot) -> Verdict | None:
        """Return a verdict that fires if a run has lost before its first report."""
        return None

    def __or__(self, other: Rule) -> Rule:
        return Either(self, other) if isinstance(other, Rule) else NotImplemented

    def __and__(self, other: Rule) -> Rule:
        return Both(self, other) if isinstance(other, Rule) else NotImplemented

    def __bool__(self) -> bool:
        # `a or b` would silently drop b.
        raise TypeError("Combine rules with | and &, not with `or` and `and`.")


def evaluate_rule(rule: Rule, progress: Progress) -> Verdict | None:
    """Call `judge`. A rule that needs peers abstains without them, and its stops have the cause `COMPARISON`."""
    if type(rule) in (Either, Both) or not rule.needs.peers:
        return rule.judge(progress)
    verdict = None if progress.peers is None else rule.judge(progress)
    if verdict is not None and verdict.fires and verdict.cause is StopCause.RULE:
        return verdict._replace(cause=StopCause.COMPARISON)
    return verdict


@dataclass(frozen=True)
class RulePair(Rule):
    first: Rule
    second: Rule

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs(*map(max, self.first.needs, self.second.needs, strict=True))

    def is_comparison_due(self, previous_epoch: float, epoch: float, horizon: float) -> bool:
        return any(rule.is_comparison_due(previous_epoch, epoch, horizon) for rule in (self.first, self.second))


class Either(RulePair):
    def judge(self, progress: Progress) -> Verdict | None:
        verdicts = filter(None, (evaluate_rule(self.first, progress), evaluate_rule(self.second, progress)))
        return max(verdicts, key=_get_priority, default=None)

    def judge_start(self, peers: PeerSnapshot) -> Verdict | None:
        return self.first.judge_start(peers) or self.second.judge_start(peers)

    def __repr__(self) -> str:
        return f"({self.first!r} | {self.second!r})"


def _is_comparison(verdict: Verdict) -> bool:
    return verdict.peers > 0 or verdict.cause is StopCause.COMPARISON


def _get_priority(verdict: Verdict) -> tuple[bool, bool, bool]:
    """A run that its own curve stops is complete, so that cause takes precedence over a comparison."""
    return verdict.fires, verdict.fires and verdict.is_immediate, verdict.fires != _is_comparison(verdict)


class Both(RulePair):
    def judge(self, progress: Progress) -> Verdict | None:
        first = evaluate_rule(self.first, progress)
        second = evaluate_rule(self.second, progress)
        if first is None or second is None:
            return None
        threshold = second.threshold if first.threshold is None else first.threshold
        primary = first if _is_comparison(first) else second
        if not (first.fires and second.fires):
            return Verdict(fires=False, threshold=threshold, peers=primary.peers, worth=primary.worth)
        return primary._replace(
            threshold=threshold,
            reason=f"{first.reason}&{second.reason}",
            detail=f"{first.detail}, and {second.detail}",
            is_immediate=first.is_immediate and second.is_immediate,
            cause=StopCause.COMPARISON if _is_comparison(primary) else StopCause.RULE,
        )

    def __repr__(self) -> str:
        return f"({self.first!r} & {self.second!r})"
